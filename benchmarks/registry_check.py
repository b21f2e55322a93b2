"""Reads a whole Bazel registry as `bump` does, and checks its order of versions against Bazel's.

    python -m benchmarks.registry_check REGISTRY JAVA SERVER_JAR

REGISTRY is a checkout of the Bazel Central Registry. SERVER_JAR is `A-server.jar` in the folder
that `bazel info install_base` prints: Bazel's own `Version` class is the judge. JAVA is a JDK's.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.pins import module_versions
from bzlyard.pins.upstream.access import Access
from bzlyard.pins.upstream.registry import Registries

_JUDGE = """
import com.google.devtools.build.lib.bazel.bzlmod.Version;
import java.util.*;

class Judge {
  public static void main(String[] arguments) throws Exception {
    var versions = new TreeMap<Version, List<String>>();
    for (var in = new Scanner(System.in); in.hasNext(); ) {
      var text = in.next();
      versions.computeIfAbsent(Version.parse(text), key -> new ArrayList<>()).add(text);
    }
    versions.values().forEach(equal -> System.out.println(String.join(" ", equal)));
  }
}
"""


def _bazels_ranks(versions: set[str], java: str, jar: str) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Judge.java").write_text(_JUDGE)
        command = [java, "-cp", jar, f"{folder}/Judge.java"]
        lines = subprocess.check_output(command, input="\n".join(versions), text=True).splitlines()
    return {version: rank for rank, line in enumerate(lines) for version in line.split()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("registry", type=lambda text: Path(text).resolve())
    parser.add_argument("java")
    parser.add_argument("jar")
    args = parser.parse_args()
    registries = Registries(Access(offline=True), (args.registry.as_uri(),))
    modules: dict[str, tuple[str, ...]] = {}
    faults = []
    for path in sorted(args.registry.glob("modules/*/metadata.json")):
        try:
            metadata = registries.metadata(name := path.parent.name)
            modules[name] = metadata.versions if metadata else ()
            for source in path.parent.glob("*/source.json"):
                registries.source(name, source.parent.name)
        except UserError as error:
            faults.append(str(error))
    ranks = _bazels_ranks({v for some in modules.values() for v in some}, args.java, args.jar)
    # Both orders are total, so it is enough that they agree on each two neighbours.
    for low, high in itertools.pairwise(ranks):
        ours = module_versions.is_newer(high, low), module_versions.is_newer(low, high)
        if ours != (ranks[high] > ranks[low], False):
            faults.append(f"{low} and {high} are not in Bazel's order")
    offers = [
        (name, old, new)
        for name, versions in modules.items()
        for old in versions
        for new in module_versions.newer(old, versions)
    ]
    faults += [f"{n}: {old} is offered {new}" for n, old, new in offers if ranks[new] <= ranks[old]]
    print(*faults, sep="\n")
    print(
        f"{len(modules):,} modules, {sum(map(len, modules.values())):,} versions "
        f"({len(ranks):,} distinct), {len(offers):,} offers: {len(faults)} faults"
    )
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
