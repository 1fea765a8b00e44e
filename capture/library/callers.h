/* Where in the user's own source something happens. */
#ifndef ST_CALLERS_H
#define ST_CALLERS_H

#include "steptrace.h"

/* Sets the site's file, line and code, with strings that last. */
void st_place_at(struct steptrace_site *site, const char *file, int line);

/* The adapter's locator if there is one, and otherwise the native stack. */
void st_locate(struct steptrace_site *site);

#endif
