#include "replay/isolate/direct_calls.h"

#include <link.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "replay/isolate/path.h"
#include "replay/isolate/tree.h"
#include "replay/isolate/view.h"

#if defined(__x86_64__)
#define THIS_ARCH AUDIT_ARCH_X86_64
#define INSTRUCTION "\x0f\x05"
#define RESULT(machine) ((machine)->gregs[REG_RAX])
#define ARGUMENTS(machine) \
    (machine)->gregs[REG_RDI], (machine)->gregs[REG_RSI], (machine)->gregs[REG_RDX], \
        (machine)->gregs[REG_R10], (machine)->gregs[REG_R8]
#elif defined(__aarch64__)
#define THIS_ARCH AUDIT_ARCH_AARCH64
#define INSTRUCTION "\x01\x00\x00\xd4"
#define RESULT(machine) ((machine)->regs[0])
#define ARGUMENTS(machine) \
    (machine)->regs[0], (machine)->regs[1], (machine)->regs[2], (machine)->regs[3], (machine)->regs[4]
#endif

#ifdef THIS_ARCH

#define LOAD(field, skip) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + (skip))
#define IF_EQUAL(value, then, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

enum {
    MAX_LIBRARIES = 16
};

struct filter {
    struct sock_filter code[BPF_MAXINSNS];
    size_t length;
};

struct segment {
    const char *inside;
    const char *start;
    size_t size;
};

static void on_trap(int signal, siginfo_t *info, void *context)
{
    (void)signal;
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    const long argument[] = {ARGUMENTS(machine)};
    int saved = errno;
    int result = fail(ENOSYS);
    if (info->si_syscall == SYS_unlinkat)
        result = tree_remove((int)argument[0], (const char *)argument[1], (int)argument[2]);
    else if (info->si_syscall == SYS_renameat || info->si_syscall == SYS_renameat2)
        result = tree_rename((int)argument[0], (const char *)argument[1], (int)argument[2],
                             (const char *)argument[3],
                             info->si_syscall == SYS_renameat2 ? (unsigned)argument[4] : 0);
    RESULT(machine) = result == 0 ? 0 : -errno;
    errno = saved;
}

/* A trap that cannot be delivered kills the process, and a handler of the job's own is not ours to take. */
static bool claim_signal(void)
{
    sigset_t blocked;
    struct sigaction action;
    if (pthread_sigmask(SIG_BLOCK, NULL, &blocked) != 0 || sigismember(&blocked, SIGSYS) ||
        sigaction(SIGSYS, NULL, &action) != 0)
        return false;
    if (action.sa_handler != SIG_DFL)
        return action.sa_sigaction == on_trap;
    action.sa_sigaction = on_trap;
    action.sa_flags = SA_SIGINFO;
    return sigaction(SIGSYS, &action, NULL) == 0;
}

static void emit(struct filter *filter, const struct sock_filter *code, size_t size)
{
    memcpy(filter->code + filter->length, code, size);
    filter->length += size / sizeof *code;
}

/* The bytes of the instruction also occur inside other instructions. No call is ever made from there. */
static void emit_sites(struct filter *filter, const struct segment *text)
{
    const size_t width = sizeof INSTRUCTION - 1;
    const char *at = text->start;
    while ((at = memmem(at, text->size - (size_t)(at - text->start), INSTRUCTION, width))) {
        at += width;
        const struct sock_filter site[] = {
            LOAD(instruction_pointer, 0), IF_EQUAL((uint32_t)(uintptr_t)at, 0, 3),
            LOAD(instruction_pointer, 4), IF_EQUAL((uint32_t)((uintptr_t)at >> 32), 0, 1),
            RETURN(SECCOMP_RET_TRAP),
        };
        if (filter->length + sizeof site / sizeof *site >= BPF_MAXINSNS)
            return;
        emit(filter, site, sizeof site);
    }
}

static void install_filter(const struct segment *text)
{
    static const struct sock_filter head[] = {
        LOAD(arch, 0),
        IF_EQUAL(THIS_ARCH, 0, 4),
        LOAD(nr, 0),
        IF_EQUAL(SYS_unlinkat, 3, 0),
        IF_EQUAL(SYS_renameat, 2, 0),
        IF_EQUAL(SYS_renameat2, 1, 0),
        RETURN(SECCOMP_RET_ALLOW),
    };
    static const struct sock_filter tail[] = {RETURN(SECCOMP_RET_ALLOW)};
    struct filter *filter = calloc(1, sizeof *filter);
    if (!filter)
        return;
    emit(filter, head, sizeof head);
    emit_sites(filter, text);
    emit(filter, tail, sizeof tail);
    struct sock_fprog program = {.len = (unsigned short)filter->length, .filter = filter->code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program);
    free(filter);
}

static int find_segment(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct segment *text = context;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *header = &object->dlpi_phdr[i];
        text->start = (const char *)(object->dlpi_addr + header->p_vaddr);
        text->size = header->p_memsz;
        if (header->p_type == PT_LOAD && (header->p_flags & PF_R) &&
            (uintptr_t)text->inside - (uintptr_t)text->start < text->size)
            return 1;
    }
    return 0;
}

/* Two threads may both install a library's filter, which does no harm. */
static void cover(const struct segment *text)
{
    static const char *_Atomic covered[MAX_LIBRARIES];
    static _Atomic unsigned count;
    for (size_t i = 0; i < MAX_LIBRARIES; i++)
        if (covered[i] == text->start)
            return;
    install_filter(text);
    covered[count++ % MAX_LIBRARIES] = text->start;
}

void direct_calls_notice(const char *path, const void *caller)
{
    const char *name = path_name(path);
    if (!starts_with(name, ".tmp") || strlen(name) != strlen(".tmpXXXXXX"))
        return;
    int saved = errno;
    struct segment text = {.inside = caller};
    if (dl_iterate_phdr(find_segment, &text) && claim_signal())
        cover(&text);
    errno = saved;
}

#else

void direct_calls_notice(const char *path, const void *caller)
{
    (void)path;
    (void)caller;
}

#endif
