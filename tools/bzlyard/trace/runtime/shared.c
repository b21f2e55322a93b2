// The files that all processes of one test write to. Nothing here allocates or takes a lock of
// its own, since it runs inside malloc, in signal handlers and after vfork.
#include "shared.h"

#include <sys/uio.h>

static char folder[PATH_MAX / 2];
static struct hits *hits;

const char *trace_folder(void) {
  Dl_info info;
  if (!folder[0] && dladdr((void *)trace_folder, &info)) {
    int length = strrchr(info.dli_fname, '/') - info.dli_fname;
    snprintf(folder, sizeof folder, "%.*s", length, info.dli_fname);
  }
  return folder;
}

static int open_in_folder(const char *name, int flags) {
  char path[sizeof folder + 64];
  snprintf(path, sizeof path, "%s/%s", trace_folder(), name);
  return raw_open(path, flags);
}

void *map_shared(const char *name, size_t size) {
  int descriptor = open_in_folder(name, O_RDWR | O_CREAT);
  if (descriptor < 0) return NULL;
  long memory = -1;
  if (syscall(SYS_ftruncate, descriptor, size) == 0)
    memory = syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0L);
  raw_close(descriptor);
  return memory == -1 ? NULL : (void *)memory;
}

struct hits *shared_hits(void) {
  return hits ? hits : (hits = map_shared("hits", sizeof *hits));
}

void mark_incomplete(void) {
  // With no way to say so, only a failed test keeps a partial trace from being believed.
  if (!shared_hits()) abort();
  hits->is_incomplete = 1;
}

void log_event(const char *kind, long number, const char *text) {
  char head[64];
  size_t length = snprintf(head, sizeof head, "%s %ld ", kind, number);
  struct iovec parts[] = {{head, length}, {(void *)text, strlen(text) + 1}};
  int descriptor = open_in_folder("events", O_WRONLY | O_APPEND);
  if (syscall(SYS_writev, descriptor, parts, 2) != (long)(length + parts[1].iov_len))
    mark_incomplete();
  raw_close(descriptor);
}

int path_of(int descriptor, char *path) {
  char link[40];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);
  if (length < 0) mark_incomplete();
  path[length < 0 ? 0 : length] = 0;
  return length >= 0;
}

__attribute__((constructor)) static void start(void) {
  int saved = errno;
  shared_hits();
  errno = saved;
}
