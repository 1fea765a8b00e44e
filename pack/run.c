/* Running a pack, and comparing every event with the one that was packed. */
#include "base/text.h"
#include "base/value.h"
#include "bisect/numbering.h"
#include "pack/pack.h"
#include "replay/surroundings.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/wait.h>

enum {
    ENDINGS = STEPTRACE_FAILED | STEPTRACE_UNFINISHED,
    PATIENCE_SECONDS = 30 /* for an operator that never finished in the job */
};

typedef struct {
    const st_log *log;
    const st_entry *event;
} side;

static const st_entry *event_at(const st_log *log, const st_map *index, int32_t ordinal)
{
    size_t at = st_map_get(index, (uint32_t)ordinal);
    return at == ST_NONE ? NULL : &log->entries.items[at];
}

/* The runner does not know what the job calls its generators. */
static const st_value *operand_like(side in, const st_log *log, const st_value *value)
{
    ST_EACH_VALUE (other, in.log, in.event)
        if (other->role == value->role && other->item == value->item &&
            (value->flags & other->flags & STEPTRACE_GENERATOR ||
             st_log_same_text(in.log, other->name, log, value->name)))
            return other;
    return NULL;
}

/* The exception's type comes before the first colon. Its wording changes between versions, and a CPU
 * reports a GPU's fault as another type. */
static bool ends_alike(side a, side b)
{
    const char *first = st_log_text(a.log, a.event->error);
    const char *second = st_log_text(b.log, b.event->error);
    return (a.event->flags & ENDINGS) == (b.event->flags & ENDINGS) &&
           (strstr(first, "CUDA error") || strncmp(first, second, strcspn(first, ":") + 1) == 0);
}

static void note_difference(st_comparison *comparison, side at, char *what)
{
    if (st_comparison_is_exact(comparison)) {
        char *event = st_describe_event(at.log, at.event);
        snprintf(comparison->difference, sizeof comparison->difference, "event %" PRId64 ", %s, %s",
                 st_event_number(at.log, at.event), event, what);
        comparison->step = at.event->step;
        free(event);
    }
    comparison->results_differ = true;
    free(what);
}

static void compare_event(st_comparison *comparison, side packed, side again)
{
    bool has_run = again.event->reserved == ST_TAPE_RAN;
    if ((has_run || again.event->flags & ENDINGS) && !ends_alike(packed, again)) {
        note_difference(
            comparison, packed,
            again.event->error
                ? st_format("raised %s", st_log_text(again.log, again.event->error))
                : st_format("%s", again.event->flags & ENDINGS ? "did not finish" : "did not fail"));
        comparison->broken = true;
        return;
    }
    ST_EACH_VALUE (value, packed.log, packed.event) {
        if (value->role != STEPTRACE_READ && value->role != STEPTRACE_WRITE)
            continue;
        const st_value *other = operand_like(again, packed.log, value);
        if (other ? st_value_same(packed.log, value, again.log, other) : !has_run)
            continue;
        note_difference(comparison, packed,
                        st_format("%s other values as %s", value->role == STEPTRACE_READ ? "read" : "wrote",
                                  st_log_text(packed.log, value->name)));
        comparison->distance = fmax(comparison->distance, other ? st_value_distance(value, other) : INFINITY);
    }
}

/* Sets `first` to the first event of `reference` that differs. */
static st_comparison compare(const st_log *reference, const st_log *run, int64_t step, const st_entry **first)
{
    st_comparison comparison = {.step = -1};
    st_map index = st_index_work(run, step);
    *first = NULL;
    ST_EACH_ENTRY (event, reference) {
        const st_entry *twin =
            event->step == step && st_entry_is_work(event) ? event_at(run, &index, event->ordinal) : NULL;
        if (twin && twin->reserved)
            compare_event(&comparison, (side){reference, event}, (side){run, twin});
        *first = *first || st_comparison_is_exact(&comparison) ? *first : event;
    }
    st_map_free(&index);
    return comparison;
}

/* A run may end early only where the job did. */
static void check_end(st_replay *replay, const st_pack *pack)
{
    st_map index = st_index_work(&replay->log, pack->step);
    st_map packed = st_index_work(&pack->log, pack->step);
    ST_EACH_ENTRY (entry, &pack->log) {
        const st_entry *event = event_at(&pack->log, &packed, st_tape_event(&pack->log, entry));
        if (event && event->flags & (STEPTRACE_FAULTED | STEPTRACE_UNFINISHED))
            break;
        if (event && !event_at(&replay->log, &index, event->ordinal)) {
            note_difference(&replay->comparison, (side){&pack->log, event}, st_format("was not reached"));
            replay->comparison.broken = true;
            break;
        }
    }
    st_map_free(&index);
    st_map_free(&packed);
}

static st_reproduction check_failure(side packed, side again)
{
    if (packed.event->flags & ENDINGS)
        return ends_alike(packed, again) ? ST_REPRODUCED : ST_NOT_REPRODUCED;
    bool has_non_finite = false;
    bool is_back = !(again.event->flags & ENDINGS);
    ST_EACH_VALUE (value, packed.log, packed.event) {
        if (value->role != STEPTRACE_WRITE || !st_non_finite(&value->summary))
            continue;
        const st_value *other = operand_like(again, packed.log, value);
        has_non_finite = true;
        is_back &= other && st_non_finite(&other->summary);
    }
    st_comparison comparison = {0};
    if (!has_non_finite)
        compare_event(&comparison, packed, again);
    return is_back && st_comparison_is_exact(&comparison) ? ST_REPRODUCED : ST_NOT_REPRODUCED;
}

static bool has_writes(const st_log *log, const st_entry *event)
{
    ST_EACH_VALUE (value, log, event)
        if (value->role == STEPTRACE_WRITE)
            return true;
    return false;
}

static void judge_failure(st_pack_run *result, const st_pack *pack)
{
    st_replay *replay = &result->replay;
    st_map index = st_index_work(&replay->log, pack->step);
    const st_entry *twin = event_at(&replay->log, &index, pack->failing->ordinal);
    st_map_free(&index);
    result->was_computed = twin && twin->reserved == ST_TAPE_RAN;
    if (result->was_computed || (twin && has_writes(&replay->log, twin)))
        replay->symptom = check_failure((side){&pack->log, pack->failing}, (side){&replay->log, twin});
    else if (replay->comparison.broken)
        replay->symptom = ST_NOT_REPRODUCED;
}

/* Operators that vary from run to run cannot match the pack either. */
static bool measure_spread(st_replay *replay, const st_pack *pack, const st_runner *runner, st_error *error)
{
    st_say("%s; running again, to see whether runs differ from each other", replay->comparison.difference);
    st_trial again;
    bool ran = st_tape_run(&again, &pack->log, runner, error);
    if (ran) {
        replay->trials++;
        replay->varying_log = again.ranks.items[0].log;
        again.ranks.items[0].log = (st_log){0};
        st_comparison between = compare(&replay->varying_log, &replay->log, pack->step, &replay->varying);
        replay->spread = between.distance;
        if (replay->varying && st_within_spread(replay->comparison.distance, replay->spread))
            replay->fidelity = ST_INEXACT;
    }
    st_trial_free(&again);
    return ran;
}

static void adopt_trial(st_pack_run *result, st_trial *trial, const st_pack *pack)
{
    st_replay *replay = &result->replay;
    st_rank_trial *own = trial->ranks.items;
    int signal = WIFSIGNALED(own->wait_status) ? WTERMSIG(own->wait_status) : 0;
    ST_ADD(replay->ranks, ((st_rank_replay){pack->rank, own->log, signal, trial->timed_out, own->output}));
    *own = (st_rank_trial){0};
    st_replay_focus(replay, pack->rank);
    replay->differing_rank = replay->varying_rank = pack->rank;
    replay->start = pack->step;
    replay->events = pack->events;
    replay->steps_run = replay->trials = 1;
    ST_EACH_ENTRY (entry, &replay->log)
        result->ran += st_entry_is_work(entry) && entry->reserved == ST_TAPE_RAN;
    result->was_moved = st_tape_was_moved(&replay->log);
    if (result->was_moved)
        ST_ADD(result->differences, st_format("The step ran on a GPU, and runs on the CPU here."));
    st_note_settings(&pack->log, "the pack", &replay->log, "this run", &result->differences);
}

static void explain_trouble(st_pack_run *result, const st_pack *pack)
{
    st_replay *replay = &result->replay;
    if (!st_find_entry(&replay->log, -1, STEPTRACE_EXIT) && replay->fidelity == ST_DIVERGED)
        for (size_t i = 0; i < replay->output.count; i++)
            ST_ADD(replay->notes, st_format("PyTorch printed: %s", replay->output.items[i]));
    if (result->was_moved && replay->fidelity == ST_DIVERGED && !pack->bytes.kept)
        ST_ADD(replay->notes,
               st_format("A CPU has other random numbers and lacks some operators. A pack made with "
                         "--keep all goes on from the recorded results."));
}

bool st_pack_replay(st_pack_run *result, const st_pack *pack, const st_runner *runner, st_error *error)
{
    *result = (st_pack_run){0};
    st_replay *replay = &result->replay;
    st_runner patient = *runner;
    if (st_value_integer(&pack->log, st_find_entry(&pack->log, -1, STEPTRACE_LAUNCH), STEPTRACE_SETTING,
                         "stalled", 0))
        patient.patience = PATIENCE_SECONDS;
    st_trial trial;
    bool ran = st_tape_run(&trial, &pack->log, &patient, error);
    if (ran)
        adopt_trial(result, &trial, pack);
    st_trial_free(&trial);
    if (!ran)
        return false;
    const st_entry *first;
    replay->comparison = compare(&pack->log, &replay->log, pack->step, &first);
    check_end(replay, pack);
    replay->fidelity = st_comparison_is_exact(&replay->comparison) ? ST_EXACT : ST_DIVERGED;
    if (pack->failing)
        judge_failure(result, pack);
    bool may_vary =
        replay->fidelity == ST_DIVERGED && !replay->comparison.broken && !result->differences.count;
    ran = !may_vary || measure_spread(replay, pack, &patient, error);
    explain_trouble(result, pack);
    return ran;
}

void st_pack_run_free(st_pack_run *result)
{
    st_replay_free(&result->replay);
    st_strings_free(&result->differences);
}
