#include "base/steps.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool take_count(const char **text, int64_t *count)
{
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    errno = 0;
    *count = strtoll(*text, &end, 10);
    *text = end;
    return errno == 0 && *count < INT64_MAX / 2;
}

bool st_parse_count(const char *text, int64_t *count)
{
    return take_count(&text, count) && *text == '\0';
}

int64_t st_environment_count(const char *name, int64_t missing)
{
    const char *text = getenv(name);
    int64_t count;
    return text && st_parse_count(text, &count) ? count : missing;
}

static bool scan(const char *steps, int64_t step, bool *found)
{
    *found = strcmp(steps, "all") == 0;
    if (*found)
        return true;
    for (;; steps += 1 + strspn(steps + 1, " ")) {
        int64_t first;
        if (!take_count(&steps, &first))
            return false;
        int64_t last = first;
        if (*steps == '-' && (steps++, !take_count(&steps, &last) || last < first))
            return false;
        *found |= first <= step && step <= last;
        if (*steps != ',')
            return *steps == '\0';
    }
}

bool st_steps_valid(const char *steps)
{
    bool found;
    return scan(steps, 0, &found);
}

bool st_steps_contain(const char *steps, int64_t step)
{
    bool found;
    return scan(steps, step, &found) && found;
}
