/* The registers and stack memory of another process's thread, taken so that the thread cannot tell. */
#ifndef ST_REGISTERS_H
#define ST_REGISTERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* In DWARF's numbering for x86-64. */
enum {
    ST_STACK_POINTER = 7,
    ST_PROGRAM_COUNTER = 16,
    ST_REGISTERS = 17
};

typedef struct {
    pid_t process, thread;
    int memory;
    uint64_t registers[ST_REGISTERS];
    bool has_all;       /* and not just the stack pointer and the program counter */
    bool may_be_halted; /* it waits in a call that the kernel resumes as it was */
    size_t size;
    char stack[1 << 20]; /* from the stack pointer up */
} st_sample;

/* The caller sets the process, thread and memory. A thread that waits is left alone. Both are false with
 * errno set, and end this process if that is the only way to let go of the thread. */
bool st_sample_take(st_sample *sample);

/* Halts the thread for a moment, to get all its registers. */
bool st_sample_halt(st_sample *sample);

#endif
