/* Halting a thread with ptrace makes some waits fail with EINTR, such as epoll_wait, and cuts a blocked write
 * short. So a waiting thread is read through /proc, and only one that has been computing is halted. */
#include "capture/recorder/registers.h"

#include "base/array.h"
#include "base/files.h"
#include "capture/recorder/proc.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __x86_64__

enum {
    TRIES = 10,
    WATCH_MICROSECONDS = 20000,
    HALT_POLL_MICROSECONDS = 100,
    HALT_SECONDS = 3,
    RESTART_UNLESS_HANDLED = 514, /* the kernel's ERESTARTNOHAND */
};

typedef char call_text[256];

static bool read_call(const st_sample *sample, call_text text)
{
    return st_proc_read(st_proc_thread_file(sample->process, sample->thread, "syscall").text, text,
                        sizeof(call_text));
}

/* Reading on past the stack's own mapping could touch a device's memory. */
static size_t stack_size(const st_sample *sample, uint64_t pointer)
{
    FILE *maps = fopen(st_proc_file(sample->process, "maps").text, "re");
    uint64_t start = 0;
    uint64_t end = 0;
    while (maps && end <= pointer && fscanf(maps, "%" SCNx64 "-%" SCNx64 "%*[^\n]", &start, &end) == 2)
        continue;
    if (maps)
        fclose(maps);
    uint64_t size = start <= pointer && pointer < end ? end - pointer : 0;
    return size < sizeof sample->stack ? size : sizeof sample->stack;
}

static void copy_stack(st_sample *sample)
{
    uint64_t pointer = sample->registers[ST_STACK_POINTER];
    ssize_t size = pread(sample->memory, sample->stack, stack_size(sample, pointer), (off_t)pointer);
    sample->size = size > 0 ? (size_t)size : 0;
}

static bool resumes_as_it_was(long call)
{
    static const long calls[] = {SYS_futex, SYS_nanosleep, SYS_clock_nanosleep, SYS_poll,
                                 SYS_ppoll, SYS_select,    SYS_pselect6,        SYS_pause,
                                 SYS_wait4, SYS_waitid,    SYS_restart_syscall};
    for (size_t i = 0; i < ST_COUNT(calls); i++)
        if (call == calls[i])
            return true;
    return false;
}

/* The text is the call's number and arguments, then the stack pointer and the program counter. */
static bool take_waiting(st_sample *sample, const call_text call)
{
    const char *last = strrchr(call, ' ');
    const char *before = last ? memrchr(call, ' ', (size_t)(last - call)) : NULL;
    if (!before)
        return false;
    sample->registers[ST_STACK_POINTER] = strtoull(before, NULL, 16);
    sample->registers[ST_PROGRAM_COUNTER] = strtoull(last, NULL, 16);
    sample->has_all = false;
    sample->may_be_halted = resumes_as_it_was(strtol(call, NULL, 10));
    copy_stack(sample);
    call_text after;
    return read_call(sample, after) && strcmp(call, after) == 0;
}

static uint64_t count_waits(const st_sample *sample)
{
    return st_proc_figure(st_proc_thread_file(sample->process, sample->thread, "status").text,
                          "\nvoluntary_ctxt_switches:");
}

static uint64_t running_time(const st_sample *sample)
{
    return st_proc_figure(st_proc_thread_file(sample->process, sample->thread, "schedstat").text, "");
}

/* On a busy machine, a thread that was woken inside a call also shows as running until it gets a core. */
static bool keeps_computing(const st_sample *sample)
{
    uint64_t waits = count_waits(sample);
    uint64_t time = running_time(sample);
    usleep(WATCH_MICROSECONDS);
    for (int i = 0; i < TRIES && time && running_time(sample) == time; i++)
        usleep(WATCH_MICROSECONDS);
    return count_waits(sample) == waits;
}

bool st_sample_take(st_sample *sample)
{
    for (int tries = 0; tries < TRIES; tries++) {
        call_text call;
        if (!read_call(sample, call))
            return false;
        bool runs = strcmp(call, "running\n") == 0;
        if (!runs && take_waiting(sample, call))
            return true;
        if (runs && keeps_computing(sample))
            return st_sample_halt(sample);
    }
    errno = EAGAIN;
    return false;
}

/* A thread can be let go only once it has halted, or by the end of its tracer. */
static int await_halt(pid_t thread)
{
    int status = 0;
    int64_t deadline = st_steady_time() + (int64_t)HALT_SECONDS * ST_SECOND;
    while (waitpid(thread, &status, __WALL | WNOHANG) == 0) {
        if (st_steady_time() > deadline)
            _exit(1);
        usleep(HALT_POLL_MICROSECONDS);
    }
    return status;
}

static bool take_halted(st_sample *sample, bool by_us)
{
    struct user_regs_struct r;
    if (ptrace(PTRACE_GETREGS, sample->thread, NULL, &r) != 0)
        return false;
    /* It began a wait just as it was halted. This makes the kernel begin that wait again. */
    if (by_us && (int64_t)r.orig_rax >= 0 && r.orig_rax != SYS_close && (int64_t)r.rax == -EINTR) {
        r.rax = (unsigned long long)-RESTART_UNLESS_HANDLED;
        ptrace(PTRACE_SETREGS, sample->thread, NULL, &r);
    }
    const uint64_t registers[ST_REGISTERS] = {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8,
                                              r.r9,  r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip};
    memcpy(sample->registers, registers, sizeof registers);
    sample->has_all = true;
    copy_stack(sample);
    return true;
}

static bool halt_and_take(st_sample *sample)
{
    if (ptrace(PTRACE_SEIZE, sample->thread, NULL, NULL) != 0)
        return false;
    ptrace(PTRACE_INTERRUPT, sample->thread, NULL, NULL);
    int status = await_halt(sample->thread);
    bool is_event = status >> 16 == PTRACE_EVENT_STOP;
    bool taken = WIFSTOPPED(status) && take_halted(sample, is_event && WSTOPSIG(status) == SIGTRAP);
    /* A signal of the job's own may have come first, and must still be delivered. */
    ptrace(PTRACE_DETACH, sample->thread, NULL, (void *)(intptr_t)(is_event ? 0 : WSTOPSIG(status)));
    errno = ESRCH;
    return taken;
}

bool st_sample_halt(st_sample *sample)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    bool taken = halt_and_take(sample);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return taken;
}

#else

bool st_sample_halt(st_sample *sample)
{
    (void)sample;
    errno = ENOTSUP;
    return false;
}

bool st_sample_take(st_sample *sample)
{
    return st_sample_halt(sample);
}

#endif
