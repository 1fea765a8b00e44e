/* What `dump` and `repro` share. */
#ifndef ST_CLI_EXTRACT_H
#define ST_CLI_EXTRACT_H

#include "cli/cli.h"
#include "report/tensors.h"

/* Prints the result, and returns the exit status. */
static inline int st_finish_extract(const st_arguments *arguments, const st_origin *origin,
                                    const st_extract *extract)
{
    st_report_extract(arguments->reporter, origin, extract);
    return extract->capture ? st_replay_status(&extract->capture->replay) : ST_EXIT_OK;
}

#endif
