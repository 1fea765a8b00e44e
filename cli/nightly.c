#include "cli/nightly.h"

#include "nightly/limit.h"

bool st_nightly_begin(const st_arguments *arguments, st_nightly_arguments *given, st_error *error)
{
    given->began = st_steady_time();
    st_limit_begin(given->time_limit);
    given->may_summarise = st_summary_prepare(&arguments->summaries, error);
    return given->may_summarise &&
           (arguments->command ||
            st_fail(error,
                    "the job's command is missing. Next: put it at the end, as in -- python train.py"));
}

st_replay_options st_nightly_replay_options(const st_arguments *arguments)
{
    st_replay_options options = arguments->replay;
    options.command = NULL;
    return options;
}

st_ci_summary st_nightly_end(const st_arguments *arguments, const st_nightly_arguments *given,
                             const char *command, const char *subject, const char *failure)
{
    st_limit_end();
    st_ci_summary summary = {command, subject, .failure = failure,
                             .seconds = (double)(st_steady_time() - given->began) / ST_SECOND};
    if (failure && given->may_summarise)
        st_summary_write(&arguments->summaries, &summary, &(st_error){0});
    return summary;
}
