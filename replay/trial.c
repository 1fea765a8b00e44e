#include "replay/trial.h"

#include "base/frame.h"
#include "base/progress.h"
#include "base/text.h"
#include "replay/crew.h"
#include "replay/dispatch.h"
#include "replay/ending.h"
#include "replay/network.h"
#include "replay/patience.h"
#include "replay/scratch.h"
#include "store/cursor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    OUTPUT_LINES = 6
};

typedef struct {
    st_crew crew;
    st_patience patience;
} local_run;

static bool hangs_again(void *argument)
{
    local_run *self = argument;
    st_progress_tick();
    return self->patience.plan->patience > 0 &&
           st_patience_is_spent(&self->patience, st_crew_latest_beat(&self->crew));
}

static bool run_here(st_trial *trial, st_trial_setup *setup, st_error *error)
{
    const st_plan *plan = setup->plan;
    local_run self = {.patience.plan = plan};
    st_crew *crew = &self.crew;
    bool ran = st_crew_begin(crew, setup->scratch, error);
    for (size_t i = 0; ran && i < plan->ranks.count; i++) {
        st_order order = st_order_make(plan, i, setup->request, setup->kind);
        ran = st_crew_add(crew, &order, error);
    }
    crew->meeting = st_meeting_here(plan->ranks.count, st_free_port());
    st_crew_expect_port(crew, crew->meeting.port);
    ran = ran && st_crew_start(crew, &setup->supervision, error);
    trial->timed_out = !st_supervision_wait(&setup->supervision, crew->processes.items, crew->processes.count,
                                            ran ? st_patience_seconds(plan) : 0, hangs_again, &self);
    trial->stalled = self.patience.stalled;
    for (size_t i = 0; i < crew->processes.count; i++)
        trial->ranks.items[i].wait_status = crew->processes.items[i].status;
    st_crew_free(crew);
    return ran;
}

static bool collect(const char *scratch, int64_t rank, st_rank_trial *result, st_error *error)
{
    st_path path;
    st_scratch_file(path, scratch, "output", rank);
    st_read_tail(path, OUTPUT_LINES, &result->output);
    st_scratch_file(path, scratch, "payloads", rank);
    result->payloads = st_map_file(path);
    st_scratch_file(path, scratch, "log", rank);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return st_fail(error,
                       "the job ended before it imported torch or called steptrace_init%s%s. Next: make the "
                       "job start here, or give "
                       "its command after --",
                       result->output.count ? ", with: " : "",
                       result->output.count ? result->output.items[result->output.count - 1] : "");
    bool read = st_frames_read(file, 0, &result->log, error) ||
                st_fail(error, "cannot read the replay's log: %s", error->text);
    close(file);
    st_pulse pulse = st_read_pulse(scratch, rank);
    st_settle_unfinished(&result->log, &pulse);
    const st_entry *gap = st_find_entry(&result->log, -1, STEPTRACE_GAP);
    return read && (!gap || st_fail(error, "the replay stopped: %s", st_log_text(&result->log, gap->error)));
}

static bool run_once(st_trial *trial, const st_plan *plan, const st_request *request, st_trial_kind kind,
                     st_error *error)
{
    *trial = (st_trial){0};
    for (size_t i = 0; i < plan->ranks.count; i++)
        ST_ADD(trial->ranks, (st_rank_trial){0});
    st_trial_setup setup = {.plan = plan, .request = request, .kind = kind};
    st_progress progress = {0};
    if (!request->options.verbose)
        st_progress_begin(&progress, 1, "replaying step %" PRId64, request->last);
    progress.pace = plan->start_up + plan->seconds - (kind.jump ? plan->seconds_before : 0);
    st_supervision_begin(&setup.supervision);
    bool ran =
        st_scratch_make(setup.scratch, error) &&
        (request->options.launcher ? st_dispatch(trial, &setup, error) : run_here(trial, &setup, error));
    for (size_t i = 0; ran && i < plan->ranks.count; i++)
        ran = collect(setup.scratch, plan->ranks.items[i].number, &trial->ranks.items[i], error);
    if (setup.scratch[0]) {
        st_path path;
        st_path_set(path, "%s/refused", setup.scratch);
        st_read_tail(path, OUTPUT_LINES, &trial->refused);
        st_path_set(path, "%s/" ST_HIDDEN_CHECKPOINT, setup.scratch);
        st_read_tail(path, 1, &trial->hidden);
        st_scratch_remove(setup.scratch);
    }
    st_progress_end(&progress);
    st_supervision_end(&setup.supervision);
    return ran;
}

static bool trains(const st_log *log)
{
    ST_EACH_ENTRY (entry, log)
        if (st_entry_is_point(entry) && entry->kind != STEPTRACE_ORIGIN && entry->kind != STEPTRACE_FETCH)
            return true;
    return false;
}

bool st_trial_never_trained(const st_trial *trial, const st_plan *plan)
{
    for (size_t i = 0; i < plan->ranks.count; i++)
        if (trains(&plan->ranks.items[i].points) && !trains(&trial->ranks.items[i].log))
            return true;
    return false;
}

bool st_trial_run(st_trial *trial, const st_plan *plan, const st_request *request, st_trial_kind kind,
                  st_error *error)
{
    bool ran = run_once(trial, plan, request, kind, error);
    /* What looks like a later checkpoint may be a copy, made since, of one that the job needs. */
    if (!trial->hidden.count || !st_trial_never_trained(trial, plan))
        return ran;
    st_say("the job did not start without %s, which is newer than the recording; starting it again with that",
           trial->hidden.items[0]);
    st_trial_free(trial);
    kind.sees_later = true;
    return run_once(trial, plan, request, kind, error);
}

void st_trial_free(st_trial *trial)
{
    for (size_t i = 0; i < trial->ranks.count; i++) {
        st_log_free(&trial->ranks.items[i].log);
        st_strings_free(&trial->ranks.items[i].output);
        st_unmap(trial->ranks.items[i].payloads);
    }
    free(trial->ranks.items);
    st_strings_free(&trial->refused);
    st_strings_free(&trial->hidden);
    *trial = (st_trial){0};
}
