#include "cli/witness.h"

#include "capture/recorder/proc.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAME "signal-witness"

enum {
    SWEEP_MICROSECONDS = 20000 /* a scheduler signals processes one by one */
};

/* `pkill steptrace` is not a signal to all. */
static void rename_self(char *const *command)
{
    while (command[1])
        command++;
    size_t size = (size_t)(*command + strlen(*command) - program_invocation_name);
    strncpy(program_invocation_name, NAME, size);
    prctl(PR_SET_NAME, NAME);
}

static pid_t post(char *const *command)
{
    pid_t parent = getpid();
    pid_t child = fork();
    if (child != 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    closefrom(0);
    rename_self(command);
    while (getppid() == parent)
        pause();
    _exit(0);
}

void st_witness_start(st_witness *witness, char *const *command)
{
    *witness = (st_witness){.id = post(command), .command = command};
}

static uint64_t waiting_signals(pid_t process)
{
    static const char key[] = "\nShdPnd:";
    char text[8192];
    st_proc_read(st_proc_file(process, "status").text, text, sizeof text);
    const char *found = strstr(text, key);
    return found ? strtoull(found + strlen(key), NULL, 16) : 0;
}

/* Its signals are read from outside and cleared by replacing it, so nothing depends on when it gets to run.
 */
bool st_witness_has_seen(st_witness *witness, int signal)
{
    uint64_t bit = 1ULL << (signal - 1);
    if (!((witness->seen | waiting_signals(witness->id)) & bit))
        usleep(SWEEP_MICROSECONDS);
    st_witness old = *witness;
    witness->id = post(witness->command);
    witness->seen |= waiting_signals(old.id);
    st_witness_end(&old);
    bool has_seen = witness->seen & bit;
    witness->seen &= ~bit;
    return has_seen;
}

void st_witness_end(const st_witness *witness)
{
    if (witness->id > 0 && kill(witness->id, SIGKILL) == 0)
        waitpid(witness->id, NULL, 0);
}
