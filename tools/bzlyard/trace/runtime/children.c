// Keeps child processes traced when their parent gives them another environment, as lit does.
#include "shared.h"

#include <alloca.h>
#include <spawn.h>
#include <stdarg.h>

typedef char *const Words[];

// Whether a program's notes have the build ID of Go, whose system calls pass by libc.
static int has_go_note(int descriptor, const ElfW(Phdr) *segment) {
  char notes[512];
  long length = raw_read(descriptor, notes, sizeof notes, segment->p_offset);
  return length > 0 && memmem(notes, length, "\4\0\0\0Go\0\0", 8);
}

// Logs the programs that Bazel built, and those whose doings this library cannot see.
static void check_program(const char *name) {
  int descriptor = raw_open(name, O_RDONLY), is_static = 1, is_go = 0;
  ElfW(Ehdr) file;
  ElfW(Phdr) segment;
  if (raw_read(descriptor, &file, sizeof file, 0) == sizeof file && !memcmp(&file, ELFMAG, 4)) {
    for (int i = 0; i < file.e_phnum; i++) {
      if (raw_read(descriptor, &segment, sizeof segment, file.e_phoff + i * sizeof segment) <= 0)
        break;
      is_static &= segment.p_type != PT_INTERP;
      is_go |= segment.p_type == PT_NOTE && has_go_note(descriptor, &segment);
    }
    struct stat status;
    int is_setuid = !syscall(SYS_fstat, descriptor, &status) && status.st_mode & (S_ISUID | S_ISGID);
    const char *kind = is_static ? "static" : is_go ? "go" : is_setuid ? "setuid" : NULL;
    char path[PATH_MAX];
    if (path_of(descriptor, path) && (kind || strstr(path, "/bazel-out/")))
      log_event(kind ? kind : "program", 0, path);
  }
  raw_close(descriptor);
}

static void check_programs(const char *name, int searches) {
  if (!searches || strchr(name, '/')) return check_program(name);
  for (const char *rest = getenv("PATH"); rest; rest = strchr(rest, ':'), rest += !!rest) {
    char path[PATH_MAX];
    int length = strcspn(rest, ":");
    snprintf(path, sizeof path, "%.*s%s%s", length, rest, length ? "/" : "", name);
    check_program(path);
  }
}

static const char *value_in(Words environment, const char *prefix) {
  for (; environment && *environment; environment++)
    if (!strncmp(*environment, prefix, strlen(prefix))) return *environment + strlen(prefix);
  return "";
}

struct call {
  const char *name;
  int searches;
  char *const *arguments;
  int spawns;
  pid_t *child;
  const posix_spawn_file_actions_t *actions;
  const posix_spawnattr_t *attributes;
};

// Found at start-up, because dlsym may allocate.
static __typeof__(&execve) next_exec[2];
static __typeof__(&posix_spawn) next_spawn[2];

__attribute__((constructor)) static void find_functions(void) {
  next_exec[0] = NEXT(execve), next_exec[1] = NEXT(execvpe);
  next_spawn[0] = NEXT(posix_spawn), next_spawn[1] = NEXT(posix_spawnp);
}

static int start(const struct call *c, Words environment) {
  if (!next_exec[0]) find_functions();
  check_programs(c->name, c->searches);
  if (!c->spawns) return next_exec[c->searches](c->name, c->arguments, environment);
  return next_spawn[c->searches](c->child, c->name, c->actions, c->attributes, c->arguments,
                                 environment);
}

// Makes the call with the environment made to trace. It uses the stack: this may follow a vfork.
static int traced(Words given, const struct call *call) {
  static const char *const names[] = {"LD_PRELOAD=", "PYTHONPATH="};
  static const char *const files[] = {"/tracer.so", "/python"};
  size_t count = 0, used = 0;
  while (given && given[count]) count++;
  char *environment[count + COUNT(names) + 1];
  for (size_t i = 0; i < count; i++)
    if (strncmp(given[i], names[0], 11) && strncmp(given[i], names[1], 11))
      environment[used++] = given[i];
  for (size_t i = 0; i < COUNT(names); i++) {
    const char *old = value_in(given, names[i]), *folder = trace_folder();
    char *entry = environment[used++] = alloca(strlen(old) + strlen(folder) + 32);
    if (strstr(old, folder))
      sprintf(entry, "%s%s", names[i], old);
    else
      sprintf(entry, "%s%s%s%s%s", names[i], folder, files[i], *old ? ":" : "", old);
  }
  environment[used] = NULL;
  // In a container or a sandbox of its own, the child may not find the library.
  if (syscall(SYS_faccessat, AT_FDCWD, trace_folder(), W_OK)) mark_incomplete();
  return start(call, environment);
}

static int exec(const char *name, int searches, Words arguments, Words environment) {
  return traced(environment, &(struct call){name, searches, arguments});
}

EXPORT int execve(const char *name, Words words, Words env) { return exec(name, 0, words, env); }
EXPORT int execvpe(const char *name, Words words, Words env) { return exec(name, 1, words, env); }
EXPORT int execv(const char *name, Words words) { return exec(name, 0, words, environ); }
EXPORT int execvp(const char *name, Words words) { return exec(name, 1, words, environ); }

EXPORT int fexecve(int descriptor, Words words, Words env) {
  char name[40];
  snprintf(name, sizeof name, "/proc/self/fd/%d", descriptor);
  return exec(name, 0, words, env);
}

#define WRAP_LIST(function, searches, has_environment)                              \
  EXPORT int function(const char *name, const char *first, ...) {                   \
    va_list rest;                                                                   \
    size_t count = 1;                                                               \
    va_start(rest, first);                                                          \
    while (va_arg(rest, char *)) count++;                                           \
    va_end(rest);                                                                   \
    char *words[count + 1];                                                         \
    words[0] = (char *)first;                                                       \
    va_start(rest, first);                                                          \
    for (size_t i = 1; i <= count; i++) words[i] = va_arg(rest, char *);            \
    char **environment = has_environment ? va_arg(rest, char **) : environ;         \
    va_end(rest);                                                                   \
    return exec(name, searches, words, environment);                                \
  }

WRAP_LIST(execl, 0, 0)
WRAP_LIST(execle, 0, 1)
WRAP_LIST(execlp, 1, 0)

#define WRAP_SPAWN(function, searches)                                                      \
  EXPORT int function(pid_t *child, const char *name, const posix_spawn_file_actions_t *actions, \
                      const posix_spawnattr_t *attributes, Words words, Words env) {        \
    struct call call = {name, searches, words, 1, child, actions, attributes};              \
    return traced(env, &call);                                                              \
  }

WRAP_SPAWN(posix_spawn, 0)
WRAP_SPAWN(posix_spawnp, 1)

// These two start their shell inside libc, with the environment as it is.
static void check_environment(void) {
  if (!strstr(value_in(environ, "LD_PRELOAD="), trace_folder())) mark_incomplete();
}

EXPORT int system(const char *command) {
  check_environment();
  return NEXT(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode) {
  check_environment();
  return NEXT(popen)(command, mode);
}
