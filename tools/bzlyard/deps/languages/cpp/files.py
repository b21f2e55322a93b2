"""The kinds of file that C++ rules take."""

import re

NAME = "cc"
COMPILED = (".cc", ".cpp", ".cxx", ".c++", ".c", ".C", ".cu", ".hip", ".m", ".mm", ".S", ".cppm")
HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".H", ".cuh")
FRAGMENTS = (".inc", ".inl", ".ipp", ".tcc", ".def")
SOURCE_ATTRIBUTES = ("textual_hdrs", "srcs", "hdrs")

_PREBUILT = re.compile(r"\.(a|o|lo|so|lib|obj|dll|dylib|s|asm|lds?)(\.[\d.]+)?$")
_SYSTEM_FOLDERS = ("sys/", "linux/", "net/", "netinet/", "arpa/", "asm/", "bits/", "mach/")
_SYSTEM_HEADERS = frozenset(
    """
    aio alloca assert byteswap complex cpuid ctype cxxabi direct dirent dlfcn elf endian err errno
    error execinfo fcntl features fenv float fnmatch ftw getopt glob grp iconv ifaddrs immintrin
    intrin inttypes io iso646 langinfo libgen limits link locale malloc math memory netdb omp paths
    poll process pthread pwd regex sched search semaphore setjmp signal spawn stdalign stdarg
    stdatomic stdbool stddef stdint stdio stdlib string strings syscall syslog termios tgmath
    threads time uchar ucontext unistd unwind utime wchar wctype windows winsock2
    """.split()
)


def is_prebuilt(key: str) -> bool:
    """Whether a source is linked without the preprocessor seeing it."""
    return not key.endswith((".cc", ".h")) and _PREBUILT.search(key) is not None


def is_system_header(key: str) -> bool:
    return key.startswith(_SYSTEM_FOLDERS) or key[:-2] in _SYSTEM_HEADERS
