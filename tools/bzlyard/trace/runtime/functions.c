// The hooks that -finstrument-functions calls. They log each address once for the whole test.
#include "shared.h"

// The code of a loaded program or shared library.
struct module {
  uintptr_t start, end;  // Of its code. `end` is 0 once it may have been unloaded.
  uintptr_t bias, limit;  // Where its address 0 lies, and where its data ends.
  struct seen {
    uint32_t number;
    uint8_t bits[];  // One for each byte of code.
  } *seen;
  int is_writable;  // 0 until tried, then 1 or -1.
};

static struct module modules[1 << 16];
static uint32_t module_count;
static struct module *recent[1 << 12];

struct search {
  uintptr_t address;
  struct module found;
  const char *path;
};

static int take_if_inside(struct dl_phdr_info *info, size_t size, void *data) {
  struct search *search = data;
  struct module *found = &search->found;
  for (int i = 0; i < info->dlpi_phnum; i++) {
    const ElfW(Phdr) *each = &info->dlpi_phdr[i];
    uintptr_t start = info->dlpi_addr + each->p_vaddr, end = start + each->p_memsz;
    if (each->p_type != PT_LOAD) continue;
    found->limit = end;
    if (start <= search->address && search->address < end) {
      found->start = start, found->end = end, found->bias = info->dlpi_addr;
      search->path = info->dlpi_name[0] ? info->dlpi_name : "/proc/self/exe";
    }
  }
  return search->path != NULL;
}

static uint64_t hash(const void *data, size_t size, uint64_t value) {
  for (const uint8_t *byte = data; size--; byte++) value = (value ^ *byte) * 0x100000001b3;
  return value;
}

// Maps the module's bits, and announces the module if no other process has.
static struct seen *share(const struct module *module, const char *name) {
  char text[PATH_MAX + 64], *path = text + 34;
  int descriptor = raw_open(name, O_RDONLY);
  if (descriptor < 0 || !shared_hits()) return NULL;
  // The size and the headers tell the file from its builds in other configurations.
  long length = raw_read(descriptor, text, 1024, 0), size = file_size(descriptor);
  uint64_t headers = hash(text, length < 0 ? 0 : length, 0xcbf29ce484222325);
  snprintf(text, 35, "%016lx %016lx ", size, headers);
  path_of(descriptor, path);
  raw_close(descriptor);

  char key[40];
  snprintf(key, sizeof key, "%lx-%lx", hash(path, strlen(path), headers),
           module->start - module->bias);
  struct seen *seen = map_shared(key, sizeof *seen + (module->end - module->start) / 8 + 1);
  if (seen && !seen->number) {
    uint32_t number = __atomic_add_fetch(&shared_hits()->modules, 1, __ATOMIC_RELAXED);
    log_event("module", number, text);
    __sync_bool_compare_and_swap(&seen->number, 0, number);
  }
  return seen;
}

static int holds(const struct module *module, uintptr_t address) {
  return address < __atomic_load_n(&module->end, __ATOMIC_ACQUIRE) && module->start <= address;
}

__attribute__((noinline)) static struct module *find_module(uintptr_t address) {
  for (uint32_t i = 0; i < module_count && i < COUNT(modules); i++)
    if (holds(&modules[i], address)) return &modules[i];
  // `share` calls libc, where the program may have put instrumented functions of its own.
  static __thread __attribute__((tls_model("initial-exec"))) int is_busy;
  struct search search = {address};
  int saved = errno;
  if (!is_busy++ && dl_iterate_phdr(take_if_inside, &search))
    search.found.seen = share(&search.found, search.path);
  is_busy--;
  errno = saved;
  uint32_t index = search.found.seen ? __sync_fetch_and_add(&module_count, 1) : UINT32_MAX;
  if (index >= COUNT(modules) || search.found.end - search.found.bias > UINT32_MAX) {
    mark_incomplete();
    return NULL;
  }
  uintptr_t end = search.found.end;
  search.found.end = 0;
  modules[index] = search.found;
  __atomic_store_n(&modules[index].end, end, __ATOMIC_RELEASE);
  return &modules[index];
}

static inline struct module *module_at(uintptr_t address) {
  struct module **slot = &recent[(address >> 12) % COUNT(recent)], *module = *slot;
  return module && holds(module, address) ? module : (*slot = find_module(address));
}

static inline struct module *record(uintptr_t address, uint64_t is_call_site) {
  struct module *module = module_at(address);
  if (!module) return NULL;
  uint8_t *byte = &module->seen->bits[(address - module->start) / 8], bit = 1 << address % 8;
  if (*byte & bit) return module;
  struct hits *hits = shared_hits();
  uint64_t index = __sync_fetch_and_add(&hits->count, 1), number = module->seen->number;
  if (index < COUNT(hits->entries))
    hits->entries[index] = number << 33 | is_call_site << 32 | (address - module->bias);
  else
    mark_incomplete();
  __sync_fetch_and_or(byte, bit);  // Last, so that a process that is killed here hides nothing.
  return module;
}

#ifdef __x86_64__
// A call that has told all it can is switched off, which is what keeps traced tests fast.

// Where the 32-bit displacement that ends at `next` points.
static inline uintptr_t target_of(uintptr_t next) {
  int32_t displacement;
  memcpy(&displacement, (void *)(next - 4), 4);
  return next + displacement;
}

// Whether the instruction before `next` calls `hook` through the procedure linkage table.
static inline int calls(const struct module *module, uintptr_t next, void *hook) {
  uintptr_t stub = target_of(next);
  if (*(uint8_t *)(next - 5) != 0xe8 || !holds(module, stub) || !holds(module, stub + 11)) return 0;
  if (!memcmp((void *)stub, "\xf3\x0f\x1e\xfa", 4)) stub += 4;  // endbr64
  if (*(uint8_t *)stub == 0xf2) stub++;                          // bnd
  if (memcmp((void *)stub, "\xff\x25", 2)) return 0;
  uintptr_t slot = target_of(stub + 6);
  return module->start < slot && slot + 8 <= module->limit && *(void **)slot == hook;
}

// An optimizer can merge the calls of two inlined functions, but not a function's first call.
static inline int is_first_call(uintptr_t function, uintptr_t next) {
  if (next - function > 256) return 0;
  for (uintptr_t earlier = function + 5; earlier < next; earlier++)
    if (target_of(earlier) == target_of(next)) return 0;
  return 1;
}

static void switch_off(struct module *module, uintptr_t next) {
  if (!module->is_writable) {
    int saved = errno, all = PROT_READ | PROT_WRITE | PROT_EXEC;
    uintptr_t page = module->start & -4096;
    module->is_writable = syscall(SYS_mprotect, page, module->end - page, all) ? -1 : 1;
    errno = saved;
  }
  // One byte turns `call rel32` into `test eax, imm32`, so other threads see one or the other.
  if (module->is_writable > 0) *(volatile uint8_t *)(next - 5) = 0xa9;
}
#else
static int calls(const struct module *module, uintptr_t next, void *hook) { return 0; }
static int is_first_call(uintptr_t function, uintptr_t next) { return 0; }
static void switch_off(struct module *module, uintptr_t next) {}
#endif

EXPORT void __cyg_profile_func_enter(void *function, void *caller) {
  uintptr_t next = (uintptr_t)__builtin_return_address(0);
  struct module *module = record(next - 1, 1);
  if (module && holds(module, (uintptr_t)function) && is_first_call((uintptr_t)function, next) &&
      calls(module, next, __cyg_profile_func_enter))
    switch_off(module, next);
  else
    record((uintptr_t)function, 0);
}

EXPORT void __cyg_profile_func_exit(void *function, void *caller) {
  // After a tail call this is the return address of the instrumented function, in any code.
  uintptr_t next = (uintptr_t)__builtin_return_address(0);
  struct module *module = next == (uintptr_t)caller ? NULL : module_at(next - 1);
  if (module && calls(module, next, __cyg_profile_func_exit)) switch_off(module, next);
}

EXPORT int dlclose(void *handle) {
  int result = NEXT(dlclose)(handle);
  // Another library may get the same addresses.
  for (uint32_t i = 0; i < module_count && i < COUNT(modules); i++) {
    struct search search = {modules[i].start};
    if (modules[i].end && !dl_iterate_phdr(take_if_inside, &search)) modules[i].end = 0;
  }
  return result;
}

EXPORT void *dlopen(const char *path, int flags) {
  if (flags & RTLD_DEEPBIND) mark_incomplete();  // The library would call libc's empty hooks.
  return NEXT(dlopen)(path, flags);  // A tail call: the search path is the caller's.
}

__attribute__((constructor)) static void check_hooks(void) {
  Dl_info first, own;
  // A program that defines the hooks itself gets the calls.
  void *hook = dlsym(RTLD_DEFAULT, "__cyg_profile_func_enter");
  if (dladdr(hook, &first) && dladdr((void *)check_hooks, &own) && first.dli_fbase != own.dli_fbase)
    mark_incomplete();
}
