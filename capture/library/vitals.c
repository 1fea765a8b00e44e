#include "capture/library/session.h"

static atomic_ullong beats;

void steptrace_progress(void)
{
    beats++;
}
