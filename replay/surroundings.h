/* The command line and environment of a replayed rank, and how they differ from the recording's. */
#ifndef ST_SURROUNDINGS_H
#define ST_SURROUNDINGS_H

#include "base/log.h"

/* The arguments in a log's launch entry, with NULL after them. */
st_strings st_recorded_command(const st_log *launch);

/* The command that a replay runs, `given` unless that is NULL, for printing. The caller frees it. */
char *st_command_line(const st_log *launch, char *const *given);

/* A variable whose secret was part of the command or of another variable, and is not set here; or NULL. */
char *st_missing_secret(const st_log *launch);

const char *st_recorded_directory(const st_log *launch);

/* A text such as its "host", or "" if the launch lacks it. The caller frees it. */
char *st_recorded_setting(const st_log *launch, const char *name);

/* Sets the recorded variables in this process, and unsets those that matter and were not set. */
void st_apply_environment(const st_log *launch);

/* Adds a note naming variables whose values were not stored and that are not set now. */
void st_note_missing_variables(const st_log *launch, st_strings *notes);

/* Adds a note for each version, switch or source file that differs. */
void st_note_settings(const st_log *before, const char *before_name, const st_log *after,
                      const char *after_name, st_strings *notes);

bool st_sources_differ(const st_log *before, const st_log *after);

#endif
