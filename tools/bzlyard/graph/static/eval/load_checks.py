"""Labels and loads that can be read here, and that Bazel does not allow."""

from collections.abc import Sequence

from bzlyard.graph.label import Label, name_of, package_id, package_of, path_of, repo_of
from bzlyard.graph.static.repositories import Repositories
from bzlyard.graph.static.tree import join


def boundary_fault(repositories: Repositories, label: Label) -> str:
    """Says so if a label names something inside a subpackage of its own package."""
    top, folder = path_of(package_of(label)), name_of(label)
    while folder := folder.rpartition("/")[0]:
        inner = package_id(repo_of(label), join(top, folder))
        if repositories.is_package(inner):
            mended = f"{inner}:{name_of(label).removeprefix(folder + '/')}"
            return f"{label} crosses the boundary of the package {inner}; write {mended}"
    return ""


def load_fault(
    repositories: Repositories, label: Label, visibility: Sequence[str], package: str
) -> str:
    """Why a file of `package` may not load `label`, which declares that `visibility`."""
    home = package_of(label)
    if not repositories.is_package(home):
        return f"{home} is no package; its folder needs a BUILD file, which may be empty"
    if package != home and not any(_allows(spec, home, package) for spec in visibility):
        return f"its visibility() does not include {package}"
    return boundary_fault(repositories, label)


def _allows(specification: str, home: str, package: str) -> bool:
    if specification in ("public", "private") or not specification.startswith("//"):
        return specification != "private"
    named = package_id(repo_of(home), specification[2:])
    if not named.endswith("..."):
        return package == named
    return f"{package}/".startswith(named.removesuffix("..."))
