/* The replays of a search in one run. */
#include "bisect/experiments.h"
#include "bisect/one_run.h"
#include "store/cursor.h"

#include <inttypes.h>

bool st_search_show(st_search *self, int64_t last, int64_t depth, st_error *error)
{
    int64_t trials = self->verdict->trials;
    if (!st_window_show(&self->window, last, depth, self->verdict, error))
        return false;
    if (self->verdict->trials == trials) /* the window has not moved */
        return true;
    st_taint_free(&self->taint);
    st_history_free(&self->history);
    int64_t first = self->window.request.first;
    st_cursor cursor;
    st_cursor_open(&cursor, self->trace, &self->trace->ranks.items[0], 0);
    while (st_cursor_next(&cursor, error) && cursor.step <= first)
        ST_EACH_ENTRY (entry, &cursor.log)
            if (st_entry_is_point(entry) && (cursor.step < first || entry->kind != STEPTRACE_UPDATE))
                st_history_add(&self->history, &cursor.log, entry);
    st_cursor_close(&cursor);
    st_taint_init(&self->taint, &self->window.replay.log, &self->history, first);
    return !cursor.failed;
}

const st_entry *st_failed_operator(const st_log *log)
{
    const st_entry *failure = st_find_entry(log, -1, STEPTRACE_FAILURE);
    bool is_last = true;
    for (size_t i = log->entries.count; i-- > 0;) {
        const st_entry *entry = &log->entries.items[i];
        if (!st_entry_is_work(entry))
            continue;
        if (entry->flags & STEPTRACE_FAILED && failure && (is_last || failure->error == entry->error))
            return entry;
        is_last = false;
    }
    return NULL;
}

bool st_search_give_up(st_search *self, const char *what, st_finding candidate, st_error *error)
{
    st_verdict *verdict = self->verdict;
    const st_replay *replay = &self->window.replay;
    bool diverged = replay->fidelity == ST_DIVERGED;
    bool found = false;
    verdict->reproduction = replay->symptom == ST_REPRODUCED ? ST_REPRODUCED : ST_NOT_REPRODUCED;
    bool ran = st_explain_unfaithful(&self->window, verdict, &found, error);
    if (found) {
        st_finding_free(&candidate);
        return ran;
    }
    if (replay->symptom == ST_REPRODUCED && diverged)
        st_verdict_give_up(verdict, st_format("%s came back, but in a replay that diverged: %s", what,
                                              replay->comparison.difference));
    else
        st_verdict_give_up(verdict,
                           st_format("%s at step %" PRId64 " was not reproduced%s%s", what, candidate.step,
                                     diverged ? ": " : ", though the replay was faithful up to there",
                                     diverged ? replay->comparison.difference : ""));
    st_verdict_insert(verdict, 0, candidate);
    return ran;
}

bool st_search_look_behind(st_search *self, const st_entry *root, size_t position, bool *found,
                           st_error *error)
{
    return st_look_behind(&self->window, &self->taint.flow, &self->history, root, self->verdict, position,
                          found, error);
}
