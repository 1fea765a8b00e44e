/* Handing out wrappers in place of the real functions, and finding the real ones. */
#include "probe/hooks.h"

#include "base/array.h"
#include "device/coverage.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <link.h>
#include <string.h>

extern st_hook *const __start_st_hooks[], *const __stop_st_hooks[];

#define EACH_HOOK(row) for (st_hook *const *(row) = __start_st_hooks; (row) < __stop_st_hooks; (row)++)

enum {
    FIRST_WITH_THREAD_STREAMS = 7000
};

/* Another preloaded library's, or else libc's. */
static st_dlsym_function *next_dlsym(void)
{
    static void *_Atomic next;
    if (!next)
        next = st_libc_dlsym()(RTLD_NEXT, "dlsym");
    return (st_dlsym_function *)next;
}

static int add_object(struct dl_phdr_info *object, size_t size, void *data)
{
    (void)size;
    st_strings *paths = data;
    if (*object->dlpi_name && ST_RESERVE(*paths, 1))
        paths->items[paths->count++] = strdup(object->dlpi_name);
    return 0;
}

/* RTLD_NEXT does not see libraries that were opened with RTLD_LOCAL, as Python opens them. The one that has
 * the function stays open, since the answer is kept. */
static void *find_real(const char *name, const void *wrapper)
{
    void *found = st_libc_dlsym()(RTLD_NEXT, name);
    st_strings paths = {0};
    if (!found)
        dl_iterate_phdr(add_object, &paths);
    for (size_t i = 0; i < paths.count && !found; i++) {
        void *library = paths.items[i] ? dlopen(paths.items[i], RTLD_LAZY | RTLD_NOLOAD) : NULL;
        found = library ? st_libc_dlsym()(library, name) : NULL;
        found = found == wrapper ? NULL : found;
        if (library && !found)
            dlclose(library);
    }
    st_strings_free(&paths);
    return found;
}

void *st_hook_real(st_hook *hook)
{
    if (!hook->real)
        hook->real = find_real(hook->symbol, hook->wrapper);
    return hook->real;
}

void *st_find_function(void *_Atomic *cache, const char *name)
{
    if (!*cache)
        *cache = find_real(name, NULL);
    return *cache;
}

static st_hook *hook_named(const char *name)
{
    if (strncmp(name, "cu", 2) == 0 || strncmp(name, "nccl", 4) == 0)
        EACH_HOOK (row)
            if (strcmp((*row)->symbol, name) == 0)
                return *row;
    return NULL;
}

static void *substitute(st_hook *hook, void *found)
{
    void *unset = NULL;
    if (!found || found == hook->wrapper)
        return found && st_hook_real(hook) ? found : NULL;
    if (!hook->base) /* all of a library's wrappers must lead to one copy, that of the calls that link it */
        st_hook_real(hook);
    __atomic_compare_exchange_n((void **)&hook->real, &unset, found, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
    /* A process has one driver, but may load a second cuBLAS or NCCL, whose handles the first does not know.
     */
    return hook->base || hook->real == found ? hook->wrapper : found;
}

static void *hooked_dlsym(void *library, const char *name)
{
    void *found = next_dlsym()(library, name);
    void *wrapper = substitute(hook_named(name), found);
    /* Only our own wrapper has the name. Asking past it fails properly, with a message for dlerror. */
    if (found && !wrapper && st_libc_dlsym()(RTLD_NEXT, name))
        return found;
    return wrapper;
}

__attribute__((used)) static st_dlsym_function *choose_dlsym(void *library, const char *name)
{
    return name && library != RTLD_NEXT && hook_named(name) ? hooked_dlsym : next_dlsym();
}

/* dlsym looks at its return address to know who is asking, so ours must jump to it and never call it. */
// clang-format off
__asm__(".pushsection .text\n.globl dlsym\n.type dlsym, %function\ndlsym:\n.cfi_startproc\n"
#if defined __x86_64__
        "endbr64\n"
        "push %rdi\npush %rsi\npush %rax\n.cfi_adjust_cfa_offset 24\n"
        "call choose_dlsym\n"
        "pop %rsi\npop %rsi\npop %rdi\n.cfi_adjust_cfa_offset -24\n"
        "jmp *%rax\n"
#elif defined __aarch64__
        "hint #34\n"
        "stp x29, x30, [sp, -32]!\nstp x0, x1, [sp, 16]\n"
        "bl choose_dlsym\nmov x16, x0\n"
        "ldp x0, x1, [sp, 16]\nldp x29, x30, [sp], 32\n"
        "br x16\n"
#else
#error "the probe needs x86-64 or AArch64"
#endif
        ".cfi_endproc\n.size dlsym, . - dlsym\n.popsection");
// clang-format on

static CUresult substitute_entry_point(CUresult result, const char *base, void **found, int version,
                                       cuuint64_t flags)
{
    bool per_thread =
        flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM && version >= FIRST_WITH_THREAD_STREAMS;
    if (result != CUDA_SUCCESS || !*found)
        return result;
    EACH_HOOK (row) {
        st_hook *hook = *row;
        if (hook->base && strcmp(hook->base, base) == 0 && hook->since <= version && version < hook->until &&
            hook->variant != (per_thread ? ST_LEGACY_STREAM : ST_THREAD_STREAM))
            *found = substitute(hook, *found);
    }
    return result;
}

ST_DRIVER_CALL(GetProcAddress, , 11030, 12000,
               (const char *base, void **found, int version, cuuint64_t flags), (base, found, version, flags))
{
    return substitute_entry_point(real(base, found, version, flags), base, found, version, flags);
}

ST_DRIVER_CALL(GetProcAddress, _v2, 12000, ST_NEXT_ABI,
               (const char *base, void **found, int version, cuuint64_t flags,
                CUdriverProcAddressQueryResult *status),
               (base, found, version, flags, status))
{
    return substitute_entry_point(real(base, found, version, flags, status), base, found, version, flags);
}

ST_EXPORT st_coverage steptrace_probe_coverage(void *library, const char *pattern)
{
    st_coverage coverage = {0};
    EACH_HOOK (row) {
        if (fnmatch(pattern, (*row)->symbol, FNM_EXTMATCH) != 0)
            continue;
        coverage.wrapped++;
        coverage.present += st_libc_dlsym()(library, (*row)->symbol) != NULL;
    }
    return coverage;
}
