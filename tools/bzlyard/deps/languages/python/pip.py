"""Which labels are pip packages, and which modules each installs."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from bzlyard.base.files import decode, read_bytes
from bzlyard.deps.languages.interface import DepFunction
from bzlyard.deps.languages.python.provides import NAME
from bzlyard.deps.model import Provides
from bzlyard.deps.settings import DepsSettings
from bzlyard.deps.sources import strings
from bzlyard.graph.label import Label, name_of, package_of, path_of, repo_of, resolve
from bzlyard.graph.model import Graph, Repository
from bzlyard.graph.requirements import normalize, parse_lock

_HUB_NAME = re.compile(r"(?:\w+_)?(?:pypi|pip)(?:_deps)?")
_FORMS = ("@{hub}//{name}:{name}", "@{hub}//{name}:pkg", "@{hub}_{name}//:pkg")
_LOCK_ATTRIBUTES = ("requirements_lock", "requirements_linux", "requirements_by_platform")
_AFFIX = re.compile(r"^(?:python_|py_?)|_(?:python|py|binary|headless|cpu|nightly|cuda\d+x)$")
# These do their work with no import: plug-ins, type stubs, back ends and native libraries.
_UNIMPORTED = re.compile(
    r"(?:pytest|types|nvidia|flake8|sphinxcontrib)_.*|.*_(?:stubs|plugin|pjrt)|lib.*|jaxlib"
    r"|pytest|setuptools|wheel|pip|coverage|tzdata|certifi"
)
_MODULES = {
    "attrs": "attr attrs",
    "bazel_runfiles": "runfiles",
    "beautifulsoup4": "bs4",
    "cuda_bindings": "cuda/bindings",
    "google_api_python_client": "googleapiclient",
    "googleapis_common_protos": "google/api google/rpc google/type",
    "grpcio": "grpc",
    "grpcio_tools": "grpc_tools",
    "matplotlib": "matplotlib mpl_toolkits",
    "nvidia_cudnn_frontend": "cudnn",
    "opencv_contrib_python": "cv2",
    "opencv_python": "cv2",
    "opencv_python_headless": "cv2",
    "pillow": "pil",
    "protobuf": "google/protobuf",
    "pycryptodome": "crypto",
    "pytest": "pytest _pytest",
    "scikit_image": "skimage",
    "scikit_learn": "sklearn",
    "setuptools": "setuptools pkg_resources",
    "gitpython": "git",
}


REQUIREMENT = DepFunction(
    "requirement",
    normalize,
    argument_for=lambda label: path_of(package_of(label)) if label[:1] == "@" else "",
    makes=lambda label: label.endswith(":pkg"),
)


def installed_packages(
    graph: Graph, used: Collection[Label], settings: DepsSettings
) -> dict[Label, Provides]:
    """What each pip label in use provides, and each other distribution that a lock names.

    Their keys are `@` and a module's path in lower case.
    """
    declared = [r for r in graph.externals.declared if r.attrs.keys() & _LOCK_ATTRIBUTES]
    hubs = {_hub_of(graph, repository) for repository in declared}
    hubs.update(filter(_HUB_NAME.fullmatch, map(repo_of, used)))
    names = {label: found for label in used if (found := _distribution(label, hubs))}
    in_use = set(names.values())
    partial: set[tuple[str, str]] = set()
    for hub, paths in _locks(graph, declared).items():
        locks = [lock for path in dict.fromkeys(paths) if (lock := _locked(graph, path))]
        forms = Counter(_form(label, hub) for label, (home, _) in names.items() if home == hub)
        form = max(_FORMS, key=forms.__getitem__)
        for name in set().union(*locks):
            if not all(lock.get(name) for lock in locks):
                partial.add((hub, name))
            if (hub, name) not in in_use:
                names[form.format(hub=hub, name=name)] = hub, name
    more = {normalize(name): values for name, values in settings.python_modules.items()}
    distributions = {name for _, name in names.values()}
    return {
        label: Provides(
            NAME,
            tuple(sorted({f"@{key}" for key in _modules(name, more, distributions)})),
            keep=_UNIMPORTED.fullmatch(name) is not None,
            # The checkout may be the very source of the distribution.
            proposable=f"//{name}" not in graph.packages,
            is_partial=(hub, name) in partial,
        )
        for label, (hub, name) in sorted(names.items())
    }


def _hub_of(graph: Graph, repository: Repository) -> str:
    """The name under which the root repository sees a hub."""
    hub = str(repository.attrs.get("hub_name") or repository.name)
    hub = graph.externals.names.get(hub, hub)
    if repository.provides and hub not in repository.provides:
        return next(filter(hub.endswith, repository.provides), repository.name)
    return hub


def _form(label: Label, hub: str) -> str:
    return _FORMS[2 if repo_of(label) != hub else name_of(label) == "pkg"]


def _distribution(label: Label, hubs: set[str]) -> tuple[str, str] | None:
    """The hub and the distribution that a label names."""
    repo, folder, name = repo_of(label), path_of(package_of(label)), name_of(label)
    if repo in hubs and folder and "/" not in folder and name in ("pkg", folder):
        return repo, normalize(folder)
    hub = max((hub for hub in hubs if repo.startswith(f"{hub}_")), key=len, default="")
    return (hub, normalize(repo[len(hub) + 1 :])) if hub and not folder and name == "pkg" else None


def _locks(graph: Graph, declared: Sequence[Repository]) -> dict[str, list[str]]:
    locks: dict[str, list[str]] = {}
    for repository in declared:
        for attribute in _LOCK_ATTRIBUTES:
            value = repository.attrs.get(attribute)
            texts = strings(list(value) if isinstance(value, dict) else value)
            locks.setdefault(_hub_of(graph, repository), []).extend(texts)
    return locks


def _locked(graph: Graph, lock: str) -> dict[str, bool]:
    """Each distribution, and whether it is there for every build that uses the lock."""
    try:
        path = graph.disk_path(resolve(lock, "//", graph.externals.names))
        text = decode(read_bytes(path)) if path else ""
    except (OSError, ValueError):
        return {}
    # Hashes are most of a lock, and say nothing here.
    text = re.sub(r"\s*\\\n\s*--hash\S*", "", text)
    always: dict[str, bool] = {}
    for entry in parse_lock(text).entries:
        # Several entries share the builds out between versions; a single marker leaves some out.
        always[entry.name] = entry.name in always or not any(";" in word for word in entry.words)
    return always


def _modules(name: str, more: Mapping[str, Sequence[str]], taken: set[str]) -> Iterator[str]:
    yield from (module.lower().replace(".", "/") for module in more.get(name, ()))
    if name in _MODULES:
        yield from _MODULES[name].split()
        return
    yield name
    if name.startswith(("google_", "azure_", "zope_", "jaraco_", "ruamel_", "backports_")):
        yield name.replace("_", "/", 2 if name.startswith(("google_cloud_", "azure_")) else 1)
    if (bare := _AFFIX.sub("", name)) and bare not in taken:
        yield bare
