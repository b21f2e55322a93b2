"""The flags that make `bazel test` record traces.

The whole runtime travels in a variable of the tests' environment. So no BUILD file has to name
it, and a remote worker needs only bash, tar and coreutils.
"""

import base64
import gzip
import io
import shlex
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bzlyard.base import process
from bzlyard.base.errors import UserError
from bzlyard.bazel.flags import last_value

_RUNTIME = Path(__file__).parents[1] / "runtime"
_VARIABLE = "BZLYARD_TRACER"
_UNPACK = (
    f'folder=$(mktemp -d) && base64 -d <<<"${_VARIABLE}" | tar -xzmC "$folder" && '
    f'unset {_VARIABLE} && . "$folder/run.sh"'
)
# Bazel tries these on each source's label too, which the `:` rules out. The `,` is a separator.
_OWN_SOURCES = r"\.(c|cc|cpp|cxx|c\+\+|C)$,-:,-(^|/)external/,-^\.\./,-\.cu\."
# Calls are added before inlining, so they hold for optimized builds. Line tables name them.
_INSTRUMENT = f"{_OWN_SOURCES}@-finstrument-functions,-gdwarf-4,-g1"


def recording_flags(effective: Sequence[str]) -> list[str]:
    """Flags to put after the job's. `effective` are those that Bazel would have without them."""
    if sys.platform != "linux":
        raise UserError("recording needs Linux; elsewhere use `bazel coverage` and --lcov")
    wrapper = shlex.join(["/usr/bin/env", "bash", "-c", _UNPACK, "bzlyard-trace"])
    # The runtime can switch a call off after its first use only where it is not inlined.
    is_optimized = last_value(effective, "compilation_mode") == "opt" or any(
        "opt=-O" in flag for flag in effective
    )
    # Only a linker that folds identical functions knows the option that stops it.
    unfolding = {
        f"{flag.partition('=')[0]}=-Wl,--icf=none"
        for flag in effective
        if flag.startswith(("--linkopt=", "--host_linkopt=")) and "icf=all" in flag
    }
    return [
        *sorted(unfolding),
        f"--per_file_copt={_INSTRUMENT}{',-fno-inline' * is_optimized}",
        f"--host_per_file_copt={_INSTRUMENT}",
        "--strip=never",
        f"--run_under={last_value(effective, 'run_under') or ''} {wrapper}".replace("= ", "=", 1),
        f"--test_env={_VARIABLE}={_packed_runtime()}",
        "--nozip_undeclared_test_outputs",
        # Addresses become lines on this machine, so it needs the programs.
        "--remote_download_outputs=all",
        "--materialize_param_files",
    ]


def _packed_runtime() -> str:
    """The same bytes on every run, so that Bazel can reuse the results of traced tests."""
    files = {
        "tracer.so": _compiled_library(),
        "run.sh": (_RUNTIME / "run.sh").read_bytes(),
        "python/sitecustomize.py": (_RUNTIME / "sitecustomize.py").read_bytes(),
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return base64.b64encode(gzip.compress(packed.getvalue(), mtime=0)).decode()


def _compiled_library() -> bytes:
    options = "-O2 -shared -fPIC -fvisibility=hidden -U_FORTIFY_SOURCE -Wl,-Bsymbolic -s".split()
    sources = sorted(map(str, _RUNTIME.glob("*.c")))
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as folder:
        library = Path(folder, "tracer.so")
        compiler = first_program("cc", "gcc", "clang")
        done = process.run([compiler, *options, "-o", str(library), *sources, "-ldl"])
        if done.code:
            complaint = done.stderr.decode(errors="replace")[-1000:]
            raise UserError(
                f"{compiler} cannot compile the tracer, which needs glibc:\n{complaint}"
            )
        return library.read_bytes()


def first_program(*names: str) -> str:
    for name in names:
        try:
            return process.find_program(name)
        except UserError:
            continue
    raise UserError(f"recording needs one of {', '.join(names)} on PATH")
