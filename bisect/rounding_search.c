#include "bisect/rounding_search.h"

#include "bisect/rounding_replay.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const double notable_jump = 10;
/* From this level on, a single error of 1% may not show in the records. */
static const double blinding_level = 1e-5;
/* A level this high, and this many times the one before, is not put down to rounding. */
static const double alarming_level = 1e-3;
static const double alarming_leap = 1000;

enum {
    MOST_JUMPS = 3,
    MOST_BLIND_STEPS = 24,
    WIDEST_GAP = 2, /* of steps that are measured rather than starting the job again */
    LONGEST_WINDOW = 8
};

typedef struct {
    st_examination *result;
    st_verdict *verdict;
    st_window windows[ST_SIDES];
} examiner;

/* The step where the runs part, the highest jumps, the first steps whose records are too noisy to show one,
 * and the last step, where an error that stays is sure to be. Returns the first blind step that is left out.
 */
static size_t choose_steps(bool *wanted, const st_stage *stages, size_t first, size_t count)
{
    wanted[first] = wanted[count - 1] = true;
    for (int i = 0; i < MOST_JUMPS; i++) {
        size_t best = ST_NONE;
        for (size_t step = first; step < count; step++)
            if (!wanted[step] && stages[step].jump > (best == ST_NONE ? notable_jump : stages[best].jump))
                best = step;
        if (best != ST_NONE)
            wanted[best] = true;
    }
    for (size_t step = first + 1, left = MOST_BLIND_STEPS; step < count; step++) {
        if (stages[step - 1].level <= blinding_level || wanted[step])
            continue;
        if (left-- == 0)
            return step;
        wanted[step] = true;
    }
    return ST_NONE;
}

static st_examinee examinee_of(const st_replay *replay, size_t index, const char *name)
{
    const st_rank_replay *rank = &replay->ranks.items[index];
    bool has_second = replay->varying && replay->varying_rank == rank->number;
    return (st_examinee){&rank->log, has_second ? &replay->varying_log : NULL, replay->varying != NULL, name};
}

/* A wrong kernel on the machine that recorded leaves the replay sound, and far from the records. */
static bool check_faithful(st_examination *result, st_trace *trace, const st_replay *replay, int64_t step,
                           st_error *error)
{
    if (replay->fidelity != ST_DIVERGED || result->unfaithful)
        return true;
    double level = 0;
    for (size_t i = 0; i < replay->ranks.count; i++) {
        st_log records = {0};
        bool read = st_read_steps(trace, st_trace_rank(trace, replay->ranks.items[i].number), step, step,
                                  &records, error);
        level = fmax(level, st_level_in_step(&replay->ranks.items[i].log, &records, step));
        st_log_free(&records);
        if (!read)
            return false;
    }
    if (replay->comparison.broken)
        result->unfaithful =
            st_format("in the replay of %s, %s", trace->store.shown, replay->comparison.difference);
    else if (!st_rounding_explains(&result->rounding, level))
        result->unfaithful =
            st_format("no operator is wrong here, but step %" PRId64
                      " of %s is %.2g from its replay, which is more than "
                      "one step's rounding. Examine it with --rounding on the machine that recorded it",
                      step, trace->store.shown, level);
    return true;
}

static void widen_scope(st_examination *result, int64_t first, int64_t last)
{
    char *range =
        first == last ? st_format("%" PRId64, last) : st_format("%" PRId64 "-%" PRId64, first, last);
    char *scope = result->scope ? st_format("%s, %s", result->scope, range)
                                : st_format("step%s %s", first == last ? "" : "s", range);
    free(range);
    free(result->scope);
    result->scope = scope;
}

static bool examine(examiner *self, int64_t first, int64_t last, st_error *error)
{
    st_window *windows = self->windows;
    for (int side = 0; side < ST_SIDES; side++)
        if (!st_window_show(&windows[side], last, last - first, self->verdict, error))
            return false;
    for (size_t i = 0; i < windows[ST_BAD].replay.ranks.count; i++) {
        st_examinee sides[ST_SIDES] = {examinee_of(&windows[ST_GOOD].replay, i, "the good run"),
                                       examinee_of(&windows[ST_BAD].replay, i, "the bad run")};
        st_rounding_judge(&self->result->rounding, sides, windows[ST_BAD].replay.ranks.items[i].number);
    }
    widen_scope(self->result, first, last);
    return check_faithful(self->result, windows[ST_BAD].trace, &windows[ST_BAD].replay, last, error) &&
           check_faithful(self->result, windows[ST_GOOD].trace, &windows[ST_GOOD].replay, last, error);
}

/* An error in a window's first step may have begun anywhere after `cleared`. */
static bool find_onset(examiner *self, int64_t cleared, st_error *error)
{
    const st_finding *culprit = &self->result->rounding.culprit;
    if (culprit->step > self->windows[ST_BAD].request.first)
        return true;
    for (int64_t known = culprit->step; cleared + 1 < known; known = culprit->step) {
        int64_t middle = cleared + (known - cleared) / 2;
        if (!examine(self, middle > 0 ? middle - 1 : 0, middle, error))
            return false;
        cleared = culprit->step > middle ? middle : cleared;
    }
    return true;
}

static bool examine_wanted(examiner *self, const bool *wanted, int64_t parted, int64_t count, st_error *error)
{
    int64_t cleared = parted - 1;
    for (int64_t step = parted; step < count; step++) {
        if (!wanted[step])
            continue;
        int64_t first = step > 0 ? step - 1 : 0; /* so that the step's head runs too */
        for (int64_t next = step + 1;
             next < count && next <= step + 1 + WIDEST_GAP && next < first + LONGEST_WINDOW; next++)
            step = wanted[next] ? next : step;
        if (!examine(self, first, step, error))
            return false;
        if (self->result->rounding.culprit.kind)
            return find_onset(self, cleared, error);
        cleared = step;
    }
    return true;
}

static char *describe_leap(const st_stage *stages, int64_t count, double roundoff)
{
    for (int64_t step = 0; step < count; step++) {
        double before = fmax(roundoff, step ? stages[step - 1].level : 0);
        if (stages[step].level > fmax(alarming_level, alarming_leap * before))
            return st_format("no operator is wrong, but in step %" PRId64
                             " the runs go from %.2g to %.2g apart. "
                             "Rounding may have tipped a discrete choice, or host code may differ",
                             step, before, stages[step].level);
    }
    return NULL;
}

bool st_examine_runs(st_examination *result, st_verdict *verdict, st_trace *const traces[ST_SIDES],
                     const st_replay_options *options, const st_course *course, int64_t first,
                     st_error *error)
{
    *result = (st_examination){0};
    int64_t count = course->cause.name ? course->cause.place.step : (int64_t)course->steps.count;
    if (first >= count)
        return true;
    st_request request = {.options = *options};
    request.options.rounding = true;
    examiner self = {
        result,
        verdict,
        {{.trace = traces[ST_GOOD], .request = request}, {.trace = traces[ST_BAD], .request = request}}};
    bool *wanted = st_allocate((size_t)count, sizeof *wanted);
    size_t blind = choose_steps(wanted, course->steps.items, (size_t)first, (size_t)count);
    bool done = examine_wanted(&self, wanted, first, count, error);
    if (blind != ST_NONE && !result->rounding.culprit.kind)
        st_verdict_note(verdict,
                        st_format("By step %zu the runs have drifted %.2g apart. A small error that occurs "
                                  "only once, there or later, would not be seen.",
                                  blind, course->steps.items[blind].level));
    result->leap = describe_leap(course->steps.items, count, result->rounding.coarsest);
    free(wanted);
    st_replay_free(&self.windows[ST_GOOD].replay);
    st_replay_free(&self.windows[ST_BAD].replay);
    return done;
}

void st_examination_conclude(st_examination *examination, st_verdict *verdict)
{
    st_rounding_conclude(&examination->rounding, verdict,
                         examination->scope ? examination->scope : "any step");
    const char *doubt = examination->unfaithful ? examination->unfaithful : examination->leap;
    if (verdict->conclusion == ST_CLEAN && doubt)
        st_verdict_give_up(verdict, st_format("%s", doubt));
}

void st_examination_free(st_examination *examination)
{
    st_rounding_free(&examination->rounding);
    free(examination->scope);
    free(examination->unfaithful);
    free(examination->leap);
}

static bool list_differences(st_verdict *verdict, st_trace *trace, const st_replay *replay, st_error *error)
{
    st_log launch = {0};
    bool read = st_read_steps(trace, st_trace_rank(trace, replay->rank), 0, 0, &launch, error);
    st_list_differences(verdict, &launch, "the recording", &replay->log, "the replay");
    st_log_free(&launch);
    return read;
}

/* The records hold events where the job was recorded with --events. */
static bool judge_replay(st_examination *result, st_trace *trace, const st_replay *replay,
                         const st_request *request, st_error *error)
{
    bool read = true;
    for (size_t i = 0; read && i < replay->ranks.count; i++) {
        int64_t rank = replay->ranks.items[i].number;
        st_log records = {0};
        read =
            st_read_steps(trace, st_trace_rank(trace, rank), request->first, request->last, &records, error);
        st_examinee sides[ST_SIDES] = {{.log = &records, .name = "the recording"},
                                       examinee_of(replay, i, "the replay")};
        st_rounding_judge(&result->rounding, sides, rank);
        st_log_free(&records);
    }
    widen_scope(result, request->first, request->last);
    return read && check_faithful(result, trace, replay, request->last, error);
}

bool st_examine_replay(st_replay *replay, st_verdict *verdict, st_trace *trace, const st_request *request,
                       st_error *error)
{
    bool is_debugged = request->options.under || request->options.debugging.in_pdb;
    if (!request->options.rounding &&
        (replay->fidelity != ST_DIVERGED || replay->comparison.broken || is_debugged))
        return true;
    if (!list_differences(verdict, trace, replay, error))
        return false;
    if (!request->options.rounding && !verdict->differences.count)
        return true;
    if (!request->options.rounding) {
        st_request measured = *request;
        measured.options.rounding = measured.once = true;
        measured.options.no_jump |= !replay->jumped;
        int64_t trials = replay->trials;
        st_replay_free(replay);
        if (!st_replay_run(replay, trace, &measured, error))
            return false;
        replay->trials += trials;
    }
    st_examination examination = {.rounding.blames_both = true};
    bool done = judge_replay(&examination, trace, replay, request, error);
    st_examination_conclude(&examination, verdict);
    st_examination_free(&examination);
    if (verdict->conclusion == ST_CLEAN && replay->fidelity == ST_DIVERGED && verdict->differences.count)
        replay->fidelity = replay->comparison.start_differs ? ST_APPROXIMATE : ST_INEXACT;
    replay->rounding = verdict;
    return done;
}
