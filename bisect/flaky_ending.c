#include "bisect/flaky_ending.h"

#include "base/value.h"
#include "replay/ending.h"
#include "replay/symptom.h"
#include "store/cursor.h"

#include <stdlib.h>

/* The first that any rank shows is the repeat's, since the later ones follow from it on other ranks. */
typedef enum {
    FAULT,
    EXCEPTION,
    CRASH,
    NON_FINITE,
    EXIT,
    LOST_PEER,
    HANG,
    FINISHED
} manner;

typedef struct {
    manner manner;
    const st_rank_replay *rank;
    const st_entry *entry; /* where, or NULL if the rank never began the step */
} rank_ending;

static const st_entry *last_place(const st_log *log, int64_t step)
{
    const st_entry *last = st_find_unfinished(log);
    if (last)
        return last;
    ST_EACH_ENTRY (entry, log)
        if (entry->step == step && (entry->kind == STEPTRACE_LINE || entry->kind >= STEPTRACE_SNAPSHOT))
            last = entry;
    return last;
}

static rank_ending end_of_rank(const st_rank_replay *rank, int64_t step)
{
    const st_log *log = &rank->log;
    const st_entry *faulted = st_find_flagged_event(log, STEPTRACE_FAULTED);
    const st_entry *failure = st_find_entry(log, -1, STEPTRACE_FAILURE);
    const st_entry *non_finite = st_find_non_finite_result(log, step);
    bool has_finished = st_find_entry(log, step, STEPTRACE_UPDATE) != NULL;
    if (faulted)
        return (rank_ending){FAULT, rank, faulted};
    if (!has_finished && failure)
        return (rank_ending){st_is_communication_error(log, failure) ? LOST_PEER : EXCEPTION, rank, failure};
    if (!has_finished && rank->signal && !rank->timed_out)
        return (rank_ending){CRASH, rank, last_place(log, step)};
    if (non_finite)
        return (rank_ending){NON_FINITE, rank, non_finite};
    return (rank_ending){has_finished      ? FINISHED
                         : rank->timed_out ? HANG
                                           : EXIT,
                         rank, last_place(log, step)};
}

static char *message_of(const rank_ending *end)
{
    switch (end->manner) {
    case CRASH:
        return st_format("ended by signal %d (%s)", end->rank->signal, strsignal(end->rank->signal));
    case NON_FINITE:
        return st_format(end->entry->kind == STEPTRACE_UPDATE ? "a weight is NaN" : "the loss is not finite");
    case EXIT:
        return st_format("exited before the update");
    case HANG:
        return st_format("did not finish");
    default:
        return st_format("%s", end->entry ? st_log_text(&end->rank->log, end->entry->error) : "");
    }
}

/* Messages hold numbers that vary, and a hang may be caught anywhere in its loop. */
static uint64_t key_of_failure(const rank_ending *end, int64_t rank)
{
    bool has_place = end->entry && end->manner != HANG;
    int64_t numbers[] = {end->manner, rank, has_place ? end->entry->line : 0};
    const char *name = has_place ? st_log_text(&end->rank->log, end->entry->name) : "";
    const char *file = has_place ? st_log_text(&end->rank->log, end->entry->file) : "";
    return st_hash_text(name, st_hash_text(file, st_hash(numbers, sizeof numbers, 0)));
}

static uint64_t key_of_result(const st_replay *replay, int64_t step)
{
    uint64_t key = 0;
    for (size_t i = 0; i < replay->ranks.count; i++) {
        const st_log *log = &replay->ranks.items[i].log;
        ST_EACH_ENTRY (entry, log)
            ST_EACH_VALUE (value, log, entry)
                if (entry->step == step &&
                    (value->role == STEPTRACE_LOSS ||
                     (entry->kind == STEPTRACE_UPDATE && st_role_is_state_tensor(value->role))))
                    key = st_hash(&value->summary.digest, sizeof value->summary.digest, key);
    }
    return key;
}

static bool has_begun(const rank_ending *end, int64_t step)
{
    return end->entry ? end->entry->step >= step && !(end->entry->flags & STEPTRACE_WARM_UP)
                      : step > 0 && st_find_entry(&end->rank->log, step - 1, STEPTRACE_UPDATE);
}

static bool starts_elsewhere(const st_comparison *comparison, int64_t step)
{
    return comparison->broken && (comparison->step < step || comparison->point == STEPTRACE_SNAPSHOT ||
                                  comparison->point == STEPTRACE_TOP);
}

st_ending st_ending_of(const st_replay *replay, int64_t step)
{
    static const char *const kinds[] = {"fault", "exception", "crash", "non_finite",
                                        "exit",  "exception", "hang"};
    rank_ending first = {.manner = FINISHED};
    size_t alike = 0;
    for (size_t i = 0; i < replay->ranks.count; i++) {
        rank_ending own = end_of_rank(&replay->ranks.items[i], step);
        alike = own.manner < first.manner ? 1 : alike + (own.manner == first.manner);
        first = own.manner < first.manner ? own : first;
    }
    if (first.manner == FINISHED)
        return (st_ending){.time = INT64_MAX,
                           .key = key_of_result(replay, step),
                           .is_astray = starts_elsewhere(&replay->comparison, step)};
    int64_t rank = alike == 1 ? first.rank->number : -1;
    return (st_ending){
        .symptom = {.kind = kinds[first.manner],
                    .step = step,
                    .rank = rank,
                    .message = message_of(&first),
                    .source = first.entry ? st_source_of(&first.rank->log, first.entry) : (st_source){0}},
        .time = alike == 1 && first.entry && first.entry->time ? first.entry->time : INT64_MAX,
        .key = key_of_failure(&first, rank),
        .is_astray = !has_begun(&first, step),
    };
}
