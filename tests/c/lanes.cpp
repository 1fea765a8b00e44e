#include "lanes.h"

#include <cstdio>
#include <cstdlib>
#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

/* Null unless ASan is linked, which must be told of each change of stack. */
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

#define UNINSTRUMENTED __attribute__((noinline, no_sanitize("address", "undefined")))

lanes_index threadIdx, blockIdx;

namespace
{

constexpr unsigned MAX_THREADS = 256;
constexpr size_t STACK_SIZE = 256 << 10; /* each thread has its own copy of the kernel's argument */

enum class stop {
    finished,
    exchange,
    barrier
};

struct fiber {
    void *jump[5];
    const void *stack;
    size_t stack_size;
    stop stopped_at;
    uint64_t offered;
};

fiber scheduler, fibers[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK_SIZE];
uint64_t exchanged[LANES_PER_WARP];
void (*current_kernel)(const void *);
const void *current_argument;

void require(bool condition, const char *problem)
{
    if (condition)
        return;
    std::fprintf(stderr, "block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, problem);
    std::abort();
}

UNINSTRUMENTED void jump_to(fiber &to, const ucontext_t *start)
{
    if (start)
        setcontext(start);
    __builtin_longjmp(to.jump, 1);
}

/* The builtins avoid the system call that swapcontext makes, as a test switches millions of times. */
UNINSTRUMENTED void switch_fiber(fiber &from, fiber &to, const ucontext_t *start = nullptr)
{
    void *fake_stack = nullptr;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_size);
    if (__builtin_setjmp(from.jump) == 0)
        jump_to(to, start);
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

void stop_at(stop reason)
{
    fibers[threadIdx.x].stopped_at = reason;
    switch_fiber(fibers[threadIdx.x], scheduler);
}

/* A fiber serves the same thread of every block. */
void serve()
{
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_size);
    for (;;) {
        current_kernel(current_argument);
        stop_at(stop::finished);
    }
}

void start(unsigned thread)
{
    static ucontext_t context;
    require(getcontext(&context) == 0, "getcontext failed");
    fibers[thread].stack = context.uc_stack.ss_sp = stacks[thread];
    fibers[thread].stack_size = context.uc_stack.ss_size = STACK_SIZE;
    makecontext(&context, serve, 0);
    switch_fiber(scheduler, fibers[thread], &context);
}

stop resume(unsigned thread)
{
    threadIdx.x = thread;
    if (fibers[thread].stack)
        switch_fiber(scheduler, fibers[thread]);
    else
        start(thread);
    return fibers[thread].stopped_at;
}

/* Runs a warp to its next barrier or its end. */
stop run_warp(unsigned warp)
{
    unsigned first = warp * LANES_PER_WARP;
    for (;;) {
        stop reason = resume(first);
        for (unsigned lane = 1; lane < LANES_PER_WARP; lane++)
            require(resume(first + lane) == reason, "the lanes of a warp wait for different things");
        if (reason != stop::exchange)
            return reason;
        for (unsigned lane = 0; lane < LANES_PER_WARP; lane++)
            exchanged[lane] = fibers[first + lane].offered;
    }
}

void run_block(unsigned warps, bool backwards)
{
    for (unsigned waiting = warps; waiting > 0;) {
        waiting = 0;
        for (unsigned i = 0; i < warps; i++)
            waiting += run_warp(backwards ? warps - 1 - i : i) == stop::barrier;
        require(waiting == 0 || waiting == warps, "some warps never reach the barrier");
    }
}

} // namespace

const uint64_t *lanes_exchange(unsigned mask, uint64_t value)
{
    require(mask == UINT32_MAX, "only whole warps are emulated");
    fibers[threadIdx.x].offered = value;
    stop_at(stop::exchange);
    return exchanged;
}

void __syncthreads()
{
    stop_at(stop::barrier);
}

void lanes_launch(unsigned blocks, unsigned threads, void (*kernel)(const void *), const void *argument)
{
    static bool backwards;
    require(threads <= MAX_THREADS && threads % LANES_PER_WARP == 0, "this size of block is not emulated");
    current_kernel = kernel;
    current_argument = argument;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++, backwards = !backwards)
        run_block(threads / LANES_PER_WARP, backwards);
}
