/* Turns a kernel's crash into the error that a GPU would report. */
#include "driver.h"

#include <setjmp.h>
#include <signal.h>
#include <stdio.h>

/* One piece of work runs at a time. */
static sigjmp_buf escape;
static volatile CUresult failure;
static struct sigaction job_segv, job_bus;
static _Thread_local volatile bool in_work;

static void restore_handlers(void)
{
    sigaction(SIGSEGV, &job_segv, NULL);
    sigaction(SIGBUS, &job_bus, NULL);
}

static void on_trap(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (!in_work) {
        restore_handlers(); /* another thread's crash recurs, and reaches the job's own handler */
        return;
    }
    /* x86 reports a misaligned vector as a general-protection trap, which has no address. */
    bool misaligned = number == SIGBUS || info->si_code == SI_KERNEL;
    failure = misaligned ? CUDA_ERROR_MISALIGNED_ADDRESS : CUDA_ERROR_ILLEGAL_ADDRESS;
    siglongjmp(escape, 1);
}

void mock_fail_assertion(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: Assertion `%s` failed.\n", file, line, condition);
    failure = CUDA_ERROR_ASSERT;
    siglongjmp(escape, 1);
}

CUresult mock_run_guarded(const mock_work *work)
{
    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO};
    failure = CUDA_SUCCESS;
    in_work = true;
    sigaction(SIGSEGV, &action, &job_segv);
    sigaction(SIGBUS, &action, &job_bus);
    if (!sigsetjmp(escape, 1))
        work->run(work);
    restore_handlers();
    in_work = false;
    return failure;
}
