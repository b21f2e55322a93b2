"""Installs BuildGrid, its Python and PostgreSQL into the user's cache, once for each version."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from bzlyard.base.cache import cache_directory, digest
from bzlyard.base.errors import UserError
from bzlyard.base.locks import file_lock
from bzlyard.base.process import run
from bzlyard.base.secrets import Masker
from bzlyard.rbe.daemon.state import remove_tree

Notify = Callable[[str], None]

_HERE = Path(__file__).parent
_REQUIREMENTS = _HERE / "requirements.txt"
_PYTHON = ("python ==3.13.16", "pip ==26.2.1")
_POSTGRES = ("postgresql ==18.6",)
_INSTALL_SECONDS = 1800


def install_buildgrid(notify: Notify) -> Path:
    """Returns a Python that has BuildGrid."""

    def fill(prefix: Path) -> None:
        _conda(prefix, _PYTHON)
        pip = [f"{prefix}/bin/python", "-I", "-m", "pip", "install", "--no-input", "--no-user"]
        pip += ["--no-compile", "--no-deps", "--only-binary=:all:", "--require-hashes"]
        variables = {**os.environ, "PIP_REQUIRE_VIRTUALENV": "0"}
        if index := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
            variables.setdefault("PIP_INDEX_URL", index)
        _call([*pip, "-r", str(_REQUIREMENTS)], "BuildGrid from your package index", variables)

    pins = digest(*_PYTHON, _REQUIREMENTS.read_bytes())
    return _installed("BuildGrid", pins, fill, notify) / "bin/python"


def install_postgres(notify: Notify) -> Path:
    """Returns the folder that holds PostgreSQL's `bin`."""
    return _installed("PostgreSQL", digest(*_POSTGRES), lambda to: _conda(to, _POSTGRES), notify)


def clone(prefix: Path, target: Path) -> Path:
    """Installs the packages of `prefix` again. PostgreSQL would not run from a plain copy."""
    _conda(target, [str(prefix)])
    return target


def daemon_environment(folder: Path) -> dict[str, str]:
    """Lets BuildGrid's Python import bzlyard, through a link in `folder`, and nothing near it."""
    folder.mkdir(parents=True)
    (folder / "bzlyard").symlink_to(_HERE.parent.absolute())
    return {
        **{k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PG"))},
        "PYTHONPATH": str(folder),
        "PYTHONSAFEPATH": "1",
        "PYTHONNOUSERSITE": "1",
        "GRPC_ENABLE_FORK_SUPPORT": "0",
    }


def _installed(name: str, pins: str, fill: Callable[[Path], None], notify: Notify) -> Path:
    if sys.platform != "linux":
        raise UserError("the local cluster needs Linux; `bzlyard ci --remote ADDRESS` does not")
    programs = cache_directory() / "rbe/programs"
    # A conda environment cannot be moved, so a last file says that it is whole.
    prefix = programs / f"{name.lower()}-{pins[:12]}"
    with file_lock(programs / "install.lock"):
        if not (stamp := prefix / "installed").exists():
            notify(f"installing {name} into {prefix}")
            remove_tree(prefix)
            try:
                fill(prefix)
            except BaseException:
                remove_tree(prefix)
                raise
            stamp.touch()
    return prefix


def _conda(prefix: Path, specs: Sequence[str]) -> None:
    command = [sys.executable, "-P", str(_HERE / "conda.py"), str(prefix), *specs]
    _call(command, f"{specs[0]} from conda-forge (BZLYARD_CONDA_CHANNEL names a mirror)")


def _call(command: Sequence[str], what: str, variables: Mapping[str, str] | None = None) -> None:
    done = run(command, cwd=Path("/"), env=variables, timeout=_INSTALL_SECONDS)
    if done.code:
        lines = Masker()(done.stderr.decode(errors="replace")).strip().splitlines()[-4:]
        raise UserError("\n  ".join([f"cannot install {what}:", *lines]))
