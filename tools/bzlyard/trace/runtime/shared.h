// What the parts of the preloaded library share. record/logs.py reads the two files they write.
#ifndef BZLYARD_TRACE_SHARED_H_
#define BZLYARD_TRACE_SHARED_H_

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

// The function that this library's `name` hides.
#define NEXT(name)                                                     \
  ({                                                                   \
    static __typeof__(&name) next;                                     \
    next ? next : (next = (__typeof__(&name))dlsym(RTLD_NEXT, #name)); \
  })

// The file `hits`, which every process of a test maps. So a crash loses nothing.
struct hits {
  uint64_t count;
  uint32_t modules;
  uint32_t is_incomplete;
  uint64_t entries[1 << 25];  // module << 33 | is_call_site << 32 | address in the module's file
};

// Null if this process cannot reach the file.
struct hits *shared_hits(void);
// Where run.sh put this library.
const char *trace_folder(void);
// Something went unrecorded, so the test gets no trace.
void mark_incomplete(void);
// Appends one record to the file `events`.
void log_event(const char *kind, long number, const char *text);
// Maps a file of the trace's folder, creating it with `size` zeros. Null on failure.
void *map_shared(const char *name, size_t size);
// Writes the real path of an open file to `path`, which has room for PATH_MAX bytes.
int path_of(int descriptor, char *path);

// These pass by the wrappers in files.c, and by those of a sanitizer.
static inline int raw_open(const char *path, int flags) {
  return syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NONBLOCK, 0666);
}
static inline void raw_close(int descriptor) { syscall(SYS_close, descriptor); }
static inline long raw_read(int descriptor, void *into, size_t size, long offset) {
  return syscall(SYS_pread64, descriptor, into, size, offset);
}
static inline long file_size(int descriptor) {
  return syscall(SYS_lseek, descriptor, 0L, SEEK_END);
}

#endif
