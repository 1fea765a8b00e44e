#include "capture/library/pulse.h"

#include "base/crashes.h"
#include "base/files.h"
#include "capture/library/callers.h"
#include "capture/library/watch.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    HANDLER_STACK = 1 << 20,
    HANDLER_SECONDS = 20
};

static st_pulse unshared;
static st_pulse *pulse = &unshared;

void st_pulse_open(void)
{
    const char *path = getenv(ST_ENV_PULSE);
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0)
        return;
    void *shared = mmap(NULL, sizeof *pulse, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    st_the_session.careful = shared != MAP_FAILED;
    pulse = st_the_session.careful ? shared : pulse;
}

void st_pulse_beat(void)
{
    if (st_the_session.careful && steptrace_wanted() & STEPTRACE_WANT_EVENTS) {
        pulse->time = st_steady_time();
        pulse->step = steptrace_step();
    }
}

void st_pulse_note_commit(uint32_t kind)
{
    pulse->has_begun |= kind == STEPTRACE_ISSUED || (kind > STEPTRACE_ORIGIN && kind <= STEPTRACE_UPDATE);
    st_pulse_beat();
}

static void note_line(const struct steptrace_site *site)
{
    snprintf(pulse->file, sizeof pulse->file, "%s", site->file ? site->file : "");
    snprintf(pulse->code, sizeof pulse->code, "%s", site->code ? site->code : "");
    pulse->line = site->line;
    pulse->phase = site->phase;
    pulse->micro_batch = site->micro_batch;
}

void steptrace_line(const struct steptrace_site *site)
{
    if (st_the_session.mode != STEPTRACE_REPLAY || site->size < sizeof *site)
        return;
    int saved_errno = errno;
    st_watch_between_lines(site->stream);
    note_line(site);
    st_pulse_beat();
    errno = saved_errno;
}

struct steptrace_site st_pulse_site(void)
{
    return (struct steptrace_site){.size = sizeof(struct steptrace_site),
                                   .phase = pulse->phase,
                                   .micro_batch = pulse->micro_batch,
                                   .line = pulse->line,
                                   .file = pulse->file,
                                   .code = pulse->code};
}

/* Not all of this is safe in a handler, but the process is a replay that is dying anyway. */
static void on_crash(int number)
{
    signal(SIGALRM, SIG_DFL);
    alarm(HANDLER_SECONDS);
    struct steptrace_site site = {.size = sizeof site};
    st_locate(&site);
    note_line(&site);
    raise(number);
}

void st_pulse_catch_crashes(void)
{
    static char stack[HANDLER_STACK];
    if (!st_the_session.careful)
        return;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_handler = on_crash, .sa_flags = SA_ONSTACK | SA_RESETHAND | SA_NODEFER};
    st_catch_crashes(&action);
}
