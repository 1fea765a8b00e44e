#include "bisect/flaky_repeats.h"

#include "base/files.h"
#include "base/frame.h"
#include "base/progress.h"
#include "bisect/race.h"
#include "replay/surroundings.h"
#include "store/cursor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_ASTRAY = 3, /* before any repeat counts */
    RESULTS_KEPT = 2 /* of which one is not the usual */
};

static bool announce(st_trace *trace, const st_request *request, int64_t times, st_error *error)
{
    st_log launch = {0};
    bool read = !trace->ranks.count || st_read_steps(trace, trace->ranks.items, 0, 0, &launch, error);
    if (read && launch.entries.count) {
        char *command = st_command_line(&launch, request->options.command);
        st_say("replaying step %" PRId64 " of %s %" PRId64 " times: %s", request->last, trace->store.shown,
               times, command);
        free(command);
    }
    st_log_free(&launch);
    return read;
}

static bool needs_logs(const st_repeats *repeats, const st_ending *ending)
{
    size_t results = 0;
    for (const st_kept_repeat *other = repeats->kept.items;
         other && other < repeats->kept.items + repeats->kept.count; other++) {
        if (other->ending.key == ending->key)
            return false;
        results += other->logs && !other->ending.symptom.kind;
    }
    return ending->symptom.kind || results < RESULTS_KEPT;
}

static bool keep_logs(st_kept_repeat *repeat, const st_replay *replay, st_error *error)
{
    repeat->logs = tmpfile();
    bool kept = repeat->logs && fcntl(fileno(repeat->logs), F_SETFD, FD_CLOEXEC) == 0;
    for (size_t i = 0; kept && i < replay->ranks.count; i++) {
        kept = st_frame_write(fileno(repeat->logs), &replay->ranks.items[i].log);
        st_kept_rank rank = {replay->ranks.items[i].number,
                             (uint64_t)lseek(fileno(repeat->logs), 0, SEEK_CUR)};
        ST_ADD(repeat->ranks, rank);
    }
    return kept || st_fail(error, "cannot keep a replay's log: %s. Next: make room in /tmp", strerror(errno));
}

bool st_repeat_take_log(st_kept_repeat *repeat, size_t rank, st_log *log, st_error *error)
{
    if (ftruncate(fileno(repeat->logs), (off_t)repeat->ranks.items[rank].end) != 0)
        return st_fail(error, "cannot read a replay's log again: %s", strerror(errno));
    return st_frames_read(fileno(repeat->logs), rank ? repeat->ranks.items[rank - 1].end : 0, log, error);
}

static void go_astray(st_repeats *repeats, const char *why)
{
    if (repeats->astray++ == 0)
        repeats->why_astray = st_format("%s", why);
}

static void learn_from_first(st_repeats *repeats, const st_replay *replay)
{
    const st_comparison *comparison = &replay->comparison;
    repeats->has_symptom = replay->symptom != ST_NO_SYMPTOM;
    if (comparison->broken || !st_within_spread(comparison->distance, 0))
        repeats->why_unlike = st_format("%s", comparison->difference);
    for (size_t i = 0; i < replay->ranks.count; i++)
        repeats->has_streams |= st_has_several_streams(&replay->ranks.items[i].log);
}

static bool keep(st_repeats *repeats, const st_replay *replay, int64_t step, st_error *error)
{
    st_ending ending = st_ending_of(replay, step);
    if (repeats->kept.count == 0) {
        st_strings_free(&repeats->notes);
        repeats->notes = (st_strings){0};
        for (size_t i = 0; i < replay->notes.count; i++)
            ST_ADD(repeats->notes, st_format("%s", replay->notes.items[i]));
    }
    if (ending.is_astray) {
        go_astray(repeats, ending.symptom.kind ? ending.symptom.message : replay->comparison.difference);
        st_symptom_free(&ending.symptom);
        return true;
    }
    if (repeats->kept.count == 0)
        learn_from_first(repeats, replay);
    st_kept_repeat repeat = {.ending = ending, .start_differs = replay->comparison.start_differs};
    bool kept = !needs_logs(repeats, &ending) || keep_logs(&repeat, replay, error);
    ST_ADD(repeats->kept, repeat);
    st_sightings_add(&repeats->sightings, replay, step);
    return kept;
}

static bool is_overdue(const st_request *request)
{
    return request->options.deadline && st_steady_time() >= request->options.deadline;
}

/* Once the job has started, a later failure to start is one more repeat that went astray. */
static bool run_one(st_repeats *repeats, st_trace *trace, const st_request *request, st_error *error)
{
    st_replay replay;
    bool ran = st_replay_run(&replay, trace, request, error);
    repeats->ran_out = is_overdue(request);
    bool goes_on =
        repeats->ran_out || (ran ? keep(repeats, &replay, request->last, error) : repeats->kept.count > 0);
    if (goes_on && !ran && !repeats->ran_out)
        go_astray(repeats, error->text);
    st_replay_free(&replay);
    return goes_on;
}

bool st_repeats_run(st_repeats *repeats, st_trace *trace, const st_request *request, int64_t times,
                    st_error *error)
{
    *repeats = (st_repeats){0};
    st_request once = *request;
    once.once = once.may_fail = true;
    bool ran = announce(trace, request, times, error);
    st_progress progress = {0};
    if (!request->options.verbose)
        st_progress_begin(&progress, (double)times, "repeating step %" PRId64, request->last);
    progress.deadline = request->options.deadline;
    for (int64_t i = 0; ran && i < times && !repeats->ran_out && (repeats->kept.count || i < MOST_ASTRAY);
         i++) {
        ran = run_one(repeats, trace, &once, error);
        st_progress_update(&progress, (double)i + 1);
    }
    st_progress_end(&progress);
    return ran;
}

void st_repeats_free(st_repeats *repeats)
{
    for (size_t i = 0; i < repeats->kept.count; i++) {
        st_kept_repeat *repeat = &repeats->kept.items[i];
        st_symptom_free(&repeat->ending.symptom);
        free(repeat->ranks.items);
        if (repeat->logs)
            fclose(repeat->logs);
    }
    free(repeats->kept.items);
    st_sightings_free(&repeats->sightings);
    free(repeats->why_astray);
    free(repeats->why_unlike);
    st_strings_free(&repeats->notes);
}
