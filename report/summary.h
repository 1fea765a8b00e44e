/* A verdict for a CI system: as JUnit XML, and as a Markdown job summary. */
#ifndef ST_SUMMARY_H
#define ST_SUMMARY_H

#include "report/report.h"

/* What --junit and --markdown name. Either may be NULL. */
typedef struct {
    const char *junit;    /* is replaced */
    const char *markdown; /* is appended to, as $GITHUB_STEP_SUMMARY needs */
} st_summary_files;

/* All of it is plain text, which may be the user's. */
typedef struct {
    const char *command;       /* the subcommand */
    const char *subject;       /* what it examined, such as a trace's path; it names the test case */
    const char *headline;      /* such as "commit abc123 changed the result", or NULL */
    const st_verdict *verdict; /* NULL if the command could not do its work */
    const char *failure;       /* then, why */
    double seconds;            /* that the work took, or 0 */
} st_ci_summary;

/* Call this before the work, so that a path that cannot be written is refused at once. So is a JUnit path
 * that holds something else. An earlier JUnit file is emptied, so that it never passes for this run's. */
bool st_summary_prepare(const st_summary_files *files, st_error *error);

/* In JUnit, clean passes, found is a failure, inconclusive is skipped, and no verdict is an error.
 * `summary->failure` may be error->text. */
bool st_summary_write(const st_summary_files *files, const st_ci_summary *summary, st_error *error);

#endif
