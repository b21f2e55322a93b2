"""What the files that Bazel built say about start-up code and linking."""

import glob
import mmap
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path

from bzlyard.base import process
from bzlyard.base.files import read_bytes
from bzlyard.graph.label import Label, package_of, path_of
from bzlyard.trace.model import ObjectFile
from bzlyard.trace.record.recorder import first_program

_DEFINED, _UNDEFINED = (re.compile(rb"^(\S+) [%b]" % k, re.MULTILINE) for k in (b"BDRT", b"U"))
_START_UP_SECTIONS = (b".init_array", b".preinit_array", b".fini_array", b".ctors", b".dtors")
# The compiler's own libraries are the same for every program, and come after a --push-state.
_LINKS_ON_DEMAND = re.compile(
    rb"--start-lib|^(?!.*--push-state).*(?<!-no)-as-needed"
    rb"|^(?!.*lib(?:(?:std)?c\+\+|unwind|clang_rt|gcc)).*\.a'?$",
    re.MULTILINE,
)


def bazel_out(folder: Path) -> Path | None:
    """The `bazel-out` that a folder of test logs lies in."""
    above, found, _ = f"{folder}/".rpartition("/bazel-out/")
    return Path(above, "bazel-out") if found else None


def contains(path: Path, *texts: bytes) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(text) >= 0 for text in texts)


def links_whole_libraries(outputs: Path, test: Label) -> bool:
    """Whether the linker's arguments for a test are there, and name no static library."""
    found = list(outputs.glob(f"*/bin/{glob.escape(path_of(test))}-[0-9].params"))
    return bool(found) and not any(_LINKS_ON_DEMAND.search(read_bytes(each)) for each in found)


def objects_of(outputs: Path, source: Path, owners: Iterable[Label]) -> list[Path]:
    """The object files that were made of a source as it is now."""
    found: list[Path] = []
    for owner in owners:
        folder = glob.escape(f"{path_of(f'{package_of(owner)}:_objs')}/{owner.rpartition(':')[2]}")
        found += outputs.glob(f"*/bin/{folder}/**/{glob.escape(source.stem)}.*o")
    named = (path for path in found if path.name.removeprefix(source.stem) in (".o", ".pic.o"))
    return [path for path in named if path.stat().st_mtime >= source.stat().st_mtime]


def read_objects(copies: Mapping[int, Sequence[Path]]) -> dict[int, ObjectFile]:
    """For each source, what holds of its object files in every configuration."""
    paths = [path for each in copies.values() for path in each]
    with ThreadPoolExecutor(process.cores()) as pool:
        symbols = dict(zip(paths, pool.map(_symbols, paths), strict=True))
    definers: dict[bytes, set[int]] = defaultdict(set)
    for place, own in copies.items():
        for name in (name for path in own for name in symbols[path][0]):
            definers[name].add(place)
    found = {}
    for place, own in filter(itemgetter(1), copies.items()):
        lacking = set.intersection(*(symbols[path][1] for path in own))
        needs = {min(definers[name]) for name in lacking if len(definers.get(name, ())) == 1}
        answers = set(map(_has_initializers, own))
        starts_up = True in answers or (False if answers == {False} else None)
        found[place] = ObjectFile(starts_up, tuple(sorted(needs)))
    return found


def _symbols(path: Path) -> tuple[set[bytes], set[bytes]]:
    """Those that an object file defines for good, and those that it cannot do without."""
    listed = process.run([first_program("nm", "llvm-nm"), "-Pg", str(path)]).stdout
    return set(_DEFINED.findall(listed)), set(_UNDEFINED.findall(listed))


def _has_initializers(path: Path) -> bool | None:
    sections = list(_sections(path))
    # Intermediate code has no such sections yet, and a sanitizer adds to them in every file.
    if not sections or contains(path, b".gnu.lto_", b"san.module_ctor"):
        return None
    count = sum(size // 8 for name, size in sections if name.startswith(_START_UP_SECTIONS))
    if count != 1 or not contains(path, b"_ZNSt8ios_base4InitC"):
        return count > 0
    # An older <iostream> gives each includer an initializer. Only clang names further ones.
    if contains(path, b"__cxx_global_var_init."):
        return True
    return False if contains(path, b"__cxx_global_var_init\0") else None


def _sections(path: Path) -> Iterator[tuple[bytes, int]]:
    """The names and sizes in a 64-bit, little-endian ELF file; none in another."""
    data = path.read_bytes()
    if data.startswith(b"\x7fELF\2\1"):
        start, count, names = struct.unpack_from("<40xQ12xHH", data)
        table = list(struct.iter_unpack("<I20xQQ24x", data[start : start + 64 * count]))
        for name, _, size in table:
            name += table[names][1]
            yield data[name : data.index(0, name)], size
