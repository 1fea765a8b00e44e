/* The replays of a search in one run. */
#include "bisect/experiments.h"
#include "bisect/one_run.h"
#include "store/cursor.h"

#include <inttypes.h>
#include <stdlib.h>

static void free_views(st_search *self)
{
    for (size_t i = 0; self->views && i < self->trace->ranks.count; i++) {
        st_taint_free(&self->views[i].taint);
        st_history_free(&self->views[i].history);
    }
    free(self->views);
    self->views = NULL;
    st_exchanges_free(&self->exchanges);
}

void st_search_free(st_search *self)
{
    free_views(self);
    st_replay_free(&self->window.replay);
}

static void find_senders(void *context, const st_taint *taint, const st_entry *entry, st_senders *senders);

static st_rank_view *view_of(st_search *self, size_t rank)
{
    st_rank_view *view = &self->views[rank];
    if (view->taint.causes)
        return view;
    int64_t first = self->window.request.first;
    st_cursor cursor;
    st_cursor_open_readable(&cursor, self->trace, &self->trace->ranks.items[rank]);
    while (st_cursor_next(&cursor, &self->trouble) && cursor.step <= first)
        ST_EACH_ENTRY (entry, &cursor.log)
            if (st_entry_is_point(entry) && (cursor.step < first || entry->kind != STEPTRACE_UPDATE))
                st_history_add(&view->history, &cursor.log, entry);
    st_cursor_close(&cursor);
    self->failed |= cursor.failed;
    st_taint_init(&view->taint, &self->window.replay.ranks.items[rank].log, &view->history, first);
    view->taint.find_senders = find_senders;
    view->taint.context = self;
    return view;
}

static size_t position_of(const st_search *self, const st_taint *taint)
{
    size_t rank = 0;
    while (&self->views[rank].taint != taint)
        rank++;
    return rank;
}

static bool reads_non_finite(const st_log *log, const st_entry *entry)
{
    ST_EACH_VALUE (read, log, entry)
        if (read->role == STEPTRACE_READ && st_non_finite(&read->summary))
            return true;
    return false;
}

static void find_senders(void *context, const st_taint *taint, const st_entry *entry, st_senders *senders)
{
    st_search *self = context;
    st_sendings sendings = st_exchanges_senders(&self->exchanges, position_of(self, taint), entry);
    for (const st_sending *sent = sendings.items; sent < sendings.items + sendings.count; sent++) {
        const st_log *log = &self->window.replay.ranks.items[sent->rank].log;
        if (!reads_non_finite(log, sent->event))
            continue;
        st_taint *theirs = &view_of(self, sent->rank)->taint;
        st_taint_advance(theirs, st_log_index(log, sent->event));
        ST_ADD(*senders, ((st_sender){theirs, sent->event}));
    }
    free(sendings.items);
}

bool st_search_focus(st_search *self, size_t rank, st_error *error)
{
    self->rank = &self->trace->ranks.items[rank];
    self->outcome = &self->all->ranks.items[rank];
    st_window_focus(&self->window, self->rank->number, self->verdict);
    if (!self->views)
        return true;
    st_rank_view *view = view_of(self, rank);
    st_taint_advance(&view->taint, view->taint.flow.log->entries.count);
    self->taint = &view->taint;
    self->history = &view->history;
    *error = self->failed ? self->trouble : *error;
    return !self->failed;
}

bool st_search_focus_on(st_search *self, const st_taint *taint, st_error *error)
{
    return !taint || st_search_focus(self, position_of(self, taint), error);
}

bool st_search_show(st_search *self, int64_t last, int64_t depth, st_error *error)
{
    int64_t trials = self->verdict->trials;
    if (!st_window_show(&self->window, last, depth, self->verdict, error)) {
        free_views(self);
        return false;
    }
    if (self->verdict->trials == trials) /* the window has not moved */
        return true;
    free_views(self);
    self->views = st_allocate(self->trace->ranks.count, sizeof *self->views);
    st_exchanges_init(&self->exchanges, &self->window.replay);
    return st_search_focus(self, (size_t)(self->rank - self->trace->ranks.items), error);
}

bool st_search_try(st_search *self, int64_t step)
{
    st_error setback = {0};
    bool ran = st_search_show(self, step, 1, &setback);
    if (!ran)
        st_verdict_note(self->verdict,
                        st_format("Step %" PRId64 " was not replayed: %s.", step, setback.text));
    return ran;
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
    if (diverged) /* the cause is likeliest where the difference shows first */
        st_window_focus(&self->window, replay->differing_rank, verdict);
    bool ran = st_explain_unfaithful(&self->window, verdict, &found, error);
    st_window_focus(&self->window, self->rank->number, verdict);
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
    return st_look_behind(&self->window, &self->taint->flow, self->history, root, self->verdict, position,
                          found, error);
}
