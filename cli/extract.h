/* What `dump` and `repro` share. */
#ifndef ST_CLI_EXTRACT_H
#define ST_CLI_EXTRACT_H

#include "cli/cli.h"
#include "report/tensors.h"

/* Refuses an -o that exists or cannot be made, before anything has run. */
bool st_check_new_path(const char *path, st_error *error);

/* Prints the result, and returns the exit status. */
int st_finish_extract(const st_arguments *arguments, const st_origin *origin, const st_extract *extract);

#endif
