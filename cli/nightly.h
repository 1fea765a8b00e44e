/* What `check` and `commits` share. */
#ifndef ST_CLI_NIGHTLY_H
#define ST_CLI_NIGHTLY_H

#include "cli/cli.h"
#include "report/nightly.h"

typedef struct {
    const char *build, *links;
    double time_limit;
    int64_t began;
    bool may_summarise;
} st_nightly_arguments;

#define ST_NIGHTLY_OPTIONS "json hang-timeout allow-network no-jump verbose " ST_SUMMARY_OPTIONS

#define ST_NIGHTLY_OWN(given) \
    {"build", ST_TAKES_TEXT, &(given).build, "a command", NULL}, \
        {"link", ST_TAKES_TEXT, &(given).links, "paths separated by commas", NULL}, \
    { \
        "time-limit", ST_TAKES_SECONDS, .place = &(given).time_limit \
    }

#define ST_NIGHTLY_HELP \
    "  --build WORDS    a shell command that prepares a commit's worktree, such as 'make'\n" \
    "  --link PATHS     untracked data that is too large to copy there, separated by commas\n" \
    "  --time-limit S   end everything after S seconds, and say what is known\n" \
    "  --hang-timeout S count the job as hung, and end it, after S seconds without " \
    "progress\n" ST_SUMMARY_HELP \
    "  --no-jump        in replays, run the loop from its start instead of jumping to a snapshot\n" \
    "  --allow-network  in replays, let the job connect beyond its own ranks\n" \
    "  --verbose        show the output of every run\n" \
    "  --json           print one JSON object\n"

/* Prepares the summaries and starts the time limit. */
bool st_nightly_begin(const st_arguments *arguments, st_nightly_arguments *given, st_error *error);

/* Replays run the recorded command, in the directory where it ran. */
st_replay_options st_nightly_replay_options(const st_arguments *arguments);

/* Does not return if a signal came. `failure` is NULL if the work was done, and is otherwise summarised. */
st_ci_summary st_nightly_end(const st_arguments *arguments, const st_nightly_arguments *given,
                             const char *command, const char *subject, const char *failure);

#endif
