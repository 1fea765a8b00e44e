#include "replay/surroundings.h"

#include "base/environment.h"
#include "base/secrets.h"
#include "base/text.h"
#include "base/value.h"
#include "store/cursor.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_NAMES_SHOWN = 12
};

static const st_entry *launch_of(const st_log *log)
{
    static const st_entry none;
    const st_entry *entry = st_find_entry(log, 0, STEPTRACE_LAUNCH);
    return entry ? entry : &none;
}

static char *text_of(const st_log *log, const st_value *value)
{
    char *text = st_value_bytes(log, value);
    return text ? text : st_format("%s", "");
}

st_strings st_recorded_command(const st_log *launch)
{
    st_strings words = {0};
    ST_EACH_VALUE (value, launch, launch_of(launch))
        if (value->role == STEPTRACE_ARGUMENT)
            ST_ADD(words, text_of(launch, value));
    ST_ADD(words, NULL);
    return words;
}

char *st_command_line(const st_log *launch, char *const *given)
{
    st_strings words = given ? (st_strings){0} : st_recorded_command(launch);
    for (; given && *given; given++)
        ST_ADD(words, st_concealed(st_format("%s", *given)));
    ST_ADD(words, NULL);
    char *shown = st_quote((const char *const *)words.items);
    st_strings_free(&words);
    return shown;
}

char *st_missing_secret(const st_log *launch)
{
    char *name = NULL;
    ST_EACH_VALUE (value, launch, launch_of(launch)) {
        char *text = st_revealed(text_of(launch, value));
        const char *marker = name ? NULL : strstr(text, ST_HIDDEN);
        if (marker)
            name = strndup(marker + strlen(ST_HIDDEN), strcspn(marker + strlen(ST_HIDDEN), "#]"));
        free(text);
    }
    return name;
}

const char *st_recorded_directory(const st_log *launch)
{
    return st_log_text(launch, launch_of(launch)->file);
}

char *st_recorded_setting(const st_log *launch, const char *name)
{
    return text_of(launch, st_value_find(launch, launch_of(launch), STEPTRACE_SETTING, name));
}

void st_apply_environment(const st_log *launch)
{
    const st_entry *entry = launch_of(launch);
    st_strings unwanted = {0};
    for (char **pair = environ; *pair; pair++) {
        char *name = st_format("%.*s", (int)strcspn(*pair, "="), *pair);
        if (st_variable_matters(name) && !st_value_find(launch, entry, STEPTRACE_NOTE, name))
            ST_ADD(unwanted, name);
        else
            free(name);
    }
    for (size_t i = 0; i < unwanted.count; i++)
        unsetenv(unwanted.items[i]);
    st_strings_free(&unwanted);
    ST_EACH_VALUE (value, launch, entry) {
        if (value->role != STEPTRACE_ENVIRONMENT)
            continue;
        char *text = st_revealed(text_of(launch, value));
        setenv(st_log_text(launch, value->name), text, 1);
        free(text);
    }
}

void st_note_missing_variables(const st_log *launch, st_strings *notes)
{
    char *names = NULL;
    size_t count = 0;
    ST_EACH_VALUE (value, launch, launch_of(launch)) {
        const char *name = st_log_text(launch, value->name);
        if (value->role == STEPTRACE_NOTE && !getenv(name) && ++count <= MOST_NAMES_SHOWN)
            st_join(&names, ", ", name);
    }
    if (names)
        ST_ADD(*notes,
               st_format("The job had variables that are not set here, and whose values the trace does not "
                         "hold: %s%s.",
                         names, count > MOST_NAMES_SHOWN ? " and more" : ""));
    free(names);
}

void st_note_settings(const st_log *before, const char *before_name, const st_log *after,
                      const char *after_name, st_strings *notes)
{
    const st_entry *first = st_find_entry(before, -1, STEPTRACE_SETTINGS);
    const st_entry *second = st_find_entry(after, -1, STEPTRACE_SETTINGS);
    if (!first || !second)
        return;
    ST_EACH_VALUE (value, before, first) {
        const char *name = st_log_text(before, value->name);
        const st_value *twin = st_value_find(after, second, value->role, name);
        if (!twin)
            continue;
        char *was = text_of(before, value);
        char *is = text_of(after, twin);
        if (strcmp(was, is) != 0 && value->role == STEPTRACE_SOURCE)
            ST_ADD(*notes,
                   st_format("The source of %s differs between %s and %s.", name, before_name, after_name));
        else if (strcmp(was, is) != 0)
            ST_ADD(*notes, st_format("%s: %s in %s, %s in %s.", name, was, before_name, is, after_name));
        else if (strcmp(name, "cudnn.benchmark") == 0 && strcmp(is, "True") == 0)
            ST_ADD(*notes, st_format("cudnn.benchmark is on, so each process may choose other kernels."));
        free(was);
        free(is);
    }
}

bool st_sources_differ(const st_log *before, const st_log *after)
{
    const st_entry *first = st_find_entry(before, -1, STEPTRACE_SETTINGS);
    const st_entry *second = st_find_entry(after, -1, STEPTRACE_SETTINGS);
    if (!first)
        return false;
    ST_EACH_VALUE (value, before, first) {
        const st_value *twin =
            st_value_find(after, second, STEPTRACE_SOURCE, st_log_text(before, value->name));
        if (twin && !st_value_same(before, value, after, twin))
            return true;
    }
    return false;
}
