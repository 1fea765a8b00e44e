/* Waiting for a replay's ranks, and leaving no process behind. */
#ifndef ST_PROCESSES_H
#define ST_PROCESSES_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Once a rank has ended, the others may wait for it for ever. */
enum {
    ST_STRAGGLER_SECONDS = 60
};

typedef struct {
    pid_t id;
    int status;
    bool running;
    bool unhurried; /* a tool slows it down, so no time limit holds while it runs */
    bool attended;  /* it has the terminal, and Ctrl-C is meant for it */
} st_process;

typedef struct {
    sigset_t watched, before;
    int interruption; /* the signal that asked this command to end, or 0 */
} st_supervision;

/* Holds back signals that would end this command, and adopts the ranks' orphans. */
void st_supervision_begin(st_supervision *supervision);

/* For a rank, between fork and exec. The second leaves it at this command's terminal. */
void st_supervision_enter_child(const st_supervision *supervision);
void st_supervision_enter_attended(const st_supervision *supervision);

/* Whether such a signal is waiting. It is left for st_supervision_end. */
bool st_is_interrupted(void);

/* Before the first fork. A command that a shell became has that shell's children, such as the `tee` of
 * `> >(tee log)`, and they are not its own to end. */
void st_spare_inherited_children(void);
void st_spare_child(pid_t child, bool is_spared);

void st_end_descendants(void);

/* Waits for the ranks and then ends all their descendants. False if the time ran out, or if `gives_up`, which
 * is asked now and then, said so. */
bool st_supervision_wait(st_supervision *supervision, st_process *ranks, size_t count, double seconds,
                         bool (*gives_up)(void *), void *argument);

/* Does not return if a signal was held back. */
void st_supervision_end(const st_supervision *supervision);

#endif
