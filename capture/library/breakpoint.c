#include "capture/library/breakpoint.h"

#include "base/steps.h"
#include "capture/library/session.h"
#include "capture/protocol.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static _Atomic int64_t passed;
static _Atomic int32_t kept = -1; /* an ordinal */
static void (*_Atomic handler)(const struct steptrace_site *);

void steptrace_use_breakpoint(void (*reached)(const struct steptrace_site *site))
{
    handler = reached;
}

void st_breakpoint_pass(const struct steptrace_site *site, const st_entry *row)
{
    if (row->step != st_the_session.last_step || !st_entry_is_work(row) ||
        passed++ != st_environment_count(ST_ENV_BREAKPOINT, -1))
        return;
    if (getenv(ST_ENV_KEEP))
        kept = row->ordinal;
    if (handler)
        handler(site);
    else if (getenv(ST_ENV_TRAP))
        raise(SIGTRAP);
}

bool st_breakpoint_keeps(const st_entry *row)
{
    return st_entry_is_event(row) && row->ordinal == kept && row->step == st_the_session.last_step;
}
