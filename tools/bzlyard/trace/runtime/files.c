// Logs the reading of sources and of built programs. A test that reads code, to lint,
// copy or inspect it, depends on all of it, whatever it executes.
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#include "shared.h"

#include <stdarg.h>

static int ends_with(const char *text, const char *end) {
  size_t length = strlen(text), wanted = strlen(end);
  return length >= wanted && !strcmp(text + length - wanted, end);
}

// The endings are those of sources/outline.py.
static int is_cpp(const char *path) {
  static const char *const endings[] = {".c", ".cc", ".cpp", ".cxx", ".c++", ".C",
                                        ".h", ".hh", ".hpp", ".hxx", ".h++", ".H"};
  for (size_t i = 0; i < COUNT(endings); i++)
    if (ends_with(path, endings[i])) return 1;
  return 0;
}

static int has_path(struct dl_phdr_info *info, size_t size, void *wanted) {
  char path[PATH_MAX];
  int descriptor = raw_open(info->dlpi_name[0] ? info->dlpi_name : "/proc/self/exe", O_RDONLY);
  int is_same = descriptor >= 0 && path_of(descriptor, path) && !strcmp(path, wanted);
  raw_close(descriptor);
  return is_same;
}

// Not inlined, so that only a successful open needs its stack.
__attribute__((noinline)) static void log_read(int descriptor) {
  char path[PATH_MAX], magic[4];
  int saved = errno;
  path_of(descriptor, path);
  if (ends_with(path, ".py") || ends_with(path, ".pyc")) {
    // sources/outline.py leaves the same folders to the graph.
    if (!strstr(path, "/site-packages/") && !strstr(path, "/lib/python3"))
      log_event("read", getpid(), path);
  } else if (is_cpp(path)) {
    log_event("read", getpid(), path);
  } else if (strstr(path, "/bazel-out/") && raw_read(descriptor, magic, 4, 0) == 4 &&
             (!memcmp(magic, ELFMAG, 4) || !memcmp(magic, "!<ar", 4))) {
    // A process reads its own code to name the frames of a stack trace.
    if (!dl_iterate_phdr(has_path, path)) log_event("binary", 0, path);
  }
  errno = saved;
}

static int opened(int descriptor, int flags) {
  // O_DSYNC means nothing to a reader; sitecustomize.py marks the sources it instruments with it.
  if (descriptor >= 0 && !(flags & (O_WRONLY | O_DIRECTORY | O_PATH | O_DSYNC)))
    log_read(descriptor);
  return descriptor;
}

#define MODE(flags)                                                          \
  ({                                                                         \
    va_list rest;                                                            \
    va_start(rest, flags);                                                   \
    int has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;      \
    mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;                       \
    va_end(rest);                                                            \
    mode;                                                                    \
  })

// Each function exists with and without `64`, and as _FORTIFY_SOURCE calls it.
#define WRAP(open, openat, fopen)                                            \
  EXPORT int open(const char *path, int flags, ...) {                        \
    return opened(NEXT(open)(path, flags, MODE(flags)), flags);              \
  }                                                                          \
  EXPORT int openat(int folder, const char *path, int flags, ...) {          \
    return opened(NEXT(openat)(folder, path, flags, MODE(flags)), flags);    \
  }                                                                          \
  EXPORT int __##open##_2(const char *path, int flags) {                     \
    return open(path, flags);                                                \
  }                                                                          \
  EXPORT int __##openat##_2(int folder, const char *path, int flags) {       \
    return openat(folder, path, flags);                                      \
  }                                                                          \
  EXPORT FILE *fopen(const char *path, const char *mode) {                   \
    FILE *file = NEXT(fopen)(path, mode);                                    \
    if (file && mode[0] == 'r') log_read(fileno(file));                      \
    return file;                                                             \
  }

WRAP(open, openat, fopen)
WRAP(open64, openat64, fopen64)
