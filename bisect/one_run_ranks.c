/* Finds the cause where one run's ranks stopped for each other. */
#include "base/crashes.h"
#include "bisect/forks.h"
#include "bisect/one_run.h"
#include "bisect/ranks/standstill.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

static bool is_in_channel(const st_log *log, const st_entry *entry, const char *channel)
{
    return entry->kind == STEPTRACE_ISSUED && strcmp(st_log_text(log, entry->module), channel) == 0;
}

/* A replay counts its calls from its own start, so they are matched by their order in the step. */
static const st_entry *find_again(const st_traffic *traffic, const st_party *party, const st_log *log)
{
    const st_log *calls = &traffic->calls;
    const char *channel = st_log_text(calls, party->call->module);
    size_t earlier = 0;
    for (const st_entry *call = calls->entries.items + traffic->spans.items[party->rank].first;
         call < party->call; call++)
        earlier += call->step == party->call->step && call->module == party->call->module;
    ST_EACH_ENTRY (entry, log)
        if (entry->step == party->call->step && !(entry->flags & STEPTRACE_WARM_UP) &&
            is_in_channel(log, entry, channel) && earlier-- == 0)
            return st_call_site(log, entry) == st_call_site(calls, party->call) &&
                           st_call_signature(log, entry) == st_call_signature(calls, party->call)
                       ? entry
                       : NULL;
    return NULL;
}

/* The `count`-th call before `end`, in the channel unless that is NULL. */
static const st_entry *call_before(const st_log *log, const st_entry *end, const char *channel, size_t count)
{
    for (const st_entry *entry = end ? end : log->entries.items + log->entries.count;
         entry-- > log->entries.items;)
        if ((channel ? is_in_channel(log, entry, channel) : entry->kind == STEPTRACE_ISSUED) && --count == 0)
            return entry;
    return NULL;
}

static size_t calls_in_step(const st_log *log, int64_t step)
{
    size_t count = 0;
    ST_EACH_ENTRY (entry, log)
        count +=
            entry->kind == STEPTRACE_ISSUED && entry->step == step && !(entry->flags & STEPTRACE_WARM_UP);
    return count;
}

typedef struct {
    const st_party *party;
    const st_log *log;
    const st_entry *call; /* in the replay; NULL if the party made it in a later step, or never */
    st_short name;
} side;

/* Frees the paths. Sets `raised` if they part at an exception. */
static bool place_at_fork(st_finding *finding, st_path_taken *paths, const char *const *names,
                          const st_entry **raised)
{
    st_forks forks = st_find_forks(paths);
    const st_fork *fork = st_last_fork(&forks, paths);
    const st_fork *last = forks.count ? &forks.items[forks.count - 1] : NULL;
    const st_entry *branch =
        last && last->branch[0] != ST_NONE ? paths[0].lines.items[last->branch[0]] : NULL;
    if (fork)
        st_describe_fork(finding, fork, paths, names);
    else if (branch && !branch->name && !finding->details.count)
        ST_ADD(finding->details, st_format("the path %s last differed from that %s at %s:%d   %s", names[0],
                                           names[1], st_log_text(paths[0].log, branch->file), branch->line,
                                           st_log_text(paths[0].log, branch->code)));
    for (int i = 0; i < 2; i++) {
        if (fork && !*raised && paths[i].lines.items[fork->first[i]]->flags & STEPTRACE_FAILED)
            *raised = paths[i].lines.items[fork->first[i]];
        free(paths[i].lines.items);
    }
    free(forks.items);
    return fork != NULL;
}

/* From the last call that they made together. */
static void paths_of_ranks(st_path_taken *paths, const side *sides, const st_traffic *traffic)
{
    const st_entry *either = sides[0].party->call ? sides[0].party->call : sides[1].party->call;
    ST_GIVEN(either);
    const char *channel = st_log_text(&traffic->calls, either->module);
    bool share_it = sides[0].party->call && sides[1].party->call
                        ? sides[0].party->call->module == sides[1].party->call->module
                        : true;
    for (int i = 0; i < 2; i++)
        paths[i] = st_path_between(sides[i].log,
                                   share_it ? call_before(sides[i].log, sides[i].call, channel, 1) : NULL,
                                   sides[i].call);
}

/* From the call before, in this step and in the one before it. */
static bool paths_of_steps(st_path_taken *paths, const side *own, int64_t step)
{
    size_t period = calls_in_step(own->log, step - 1);
    const st_entry *then = period ? call_before(own->log, own->call, NULL, period) : NULL;
    if (!then)
        return false;
    paths[0] = st_path_between(own->log, call_before(own->log, own->call, NULL, 1), own->call);
    paths[1] = st_path_between(own->log, call_before(own->log, then, NULL, 1), then);
    return true;
}

static int64_t calls_in_fork(const st_fork *fork, const st_path_taken *path, int at, const char *channel)
{
    int64_t count = 0;
    for (const st_entry *entry = path->lines.items[fork->branch[at]];
         entry < path->lines.items[fork->end[at]]; entry++)
        count += is_in_channel(path->log, entry, channel);
    return count;
}

/* A call that one turn of a loop skips is made up for by the next turn's, so the ranks seem to part only
 * where the loop ends. This finds the branch since which one of them has been ahead. */
static void move_to_first_lead(st_finding *finding, const side *sides, const char *const *names)
{
    if (!sides[0].call || !sides[1].call || sides[0].call->step != sides[1].call->step)
        return;
    st_path_taken paths[2];
    for (int i = 0; i < 2; i++) {
        const st_entry *call = sides[i].call;
        const st_entry *start =
            call->step ? st_find_entry(sides[i].log, call->step - 1, STEPTRACE_UPDATE) : NULL;
        paths[i] = st_path_between(sides[i].log, start, call);
    }
    const char *channel = st_log_text(sides[0].log, sides[0].call->module);
    st_forks forks = st_find_forks(paths);
    const st_fork *found = NULL;
    int64_t lead = 0;
    for (const st_fork *fork = forks.items; fork < forks.items + forks.count; fork++) {
        if (fork->branch[0] == ST_NONE || !fork->rejoins)
            continue;
        found = lead ? found : fork;
        lead += calls_in_fork(fork, &paths[0], 0, channel) - calls_in_fork(fork, &paths[1], 1, channel);
    }
    if (lead) {
        st_strings_free(&finding->details);
        st_describe_fork(finding, found, paths, names);
    }
    free(forks.items);
    free(paths[0].lines.items);
    free(paths[1].lines.items);
}

/* Stages of a pipeline run different code, so there a rank is compared with its own past. */
static bool find_branch(st_search *self, st_finding *finding, const side *sides, const st_entry **raised)
{
    const st_standstill *standstill = self->all->standstill;
    const st_disagreement *found = &standstill->disagreement;
    bool involves_peers = false;
    for (int i = 0; i < 2; i++)
        involves_peers |= sides[i].party->call &&
                          st_traffic_channel_of(&standstill->traffic, sides[i].party->call)->is_between_peers;
    st_path_taken paths[2];
    if ((involves_peers || found->kind == ST_CYCLE) && found->reason &&
        paths_of_steps(paths, sides, found->step) &&
        place_at_fork(finding, paths, (const char *[]){"in this step", "in the step before"}, raised))
        return true;
    if (involves_peers)
        return false;
    const char *names[] = {sides[0].name.text, sides[1].name.text};
    paths_of_ranks(paths, sides, &standstill->traffic);
    bool is_placed = place_at_fork(finding, paths, names, raised);
    if (is_placed && finding->source.code &&
        fnmatch("@(for|while) *", finding->source.code, FNM_EXTMATCH) == 0)
        move_to_first_lead(finding, sides, names);
    return is_placed;
}

/* False unless the replay led both to the recorded calls. */
static bool find_sides(side *sides, const st_search *self)
{
    const st_standstill *standstill = self->all->standstill;
    const st_party *parties[] = {standstill->disagreement.culprit, standstill->disagreement.witness};
    bool is_back = self->window.replay.fidelity != ST_DIVERGED;
    for (int i = 0; i < 2; i++) {
        const st_rank_replay *rank = &self->window.replay.ranks.items[parties[i]->rank];
        bool is_due = parties[i]->call && parties[i]->call->step <= self->window.request.last;
        sides[i] = (side){parties[i],
                          &rank->log,
                          is_due ? find_again(&standstill->traffic, parties[i], &rank->log) : NULL,
                          {""}};
        snprintf(sides[i].name.text, sizeof sides[i].name.text, "on rank %" PRId64, rank->number);
        is_back &= parties[i]->call ? !is_due || sides[i].call
                                    : st_find_entry(&rank->log, -1, STEPTRACE_EXIT) != NULL;
    }
    return is_back;
}

static st_finding describe_mismatch(const st_search *self)
{
    const st_standstill *standstill = self->all->standstill;
    const st_disagreement *found = &standstill->disagreement;
    st_finding finding = st_finding_in_step("collective_mismatch", found->step,
                                            st_summarise_standstill(standstill, self->all));
    finding.rank = found->reason ? self->all->ranks.items[found->culprit->rank].rank : ST_UNDECIDED_RANK;
    const st_entry *call = found->culprit->call ? found->culprit->call : found->witness->call;
    finding.source = st_source_of(&standstill->traffic.calls, call);
    return finding;
}

static bool replay_mismatch(st_search *self, st_finding *finding, st_error *error)
{
    st_verdict *verdict = self->verdict;
    self->window.request.trail = self->window.request.deadlocks = true;
    bool ran = st_search_try(self, finding->step);
    self->window.request.trail = self->window.request.deadlocks = false;
    st_window_expire(&self->window);
    if (!ran)
        return true;
    side sides[2];
    const st_entry *raised = NULL;
    verdict->reproduction = find_sides(sides, self) ? ST_REPRODUCED : ST_NOT_REPRODUCED;
    if (verdict->reproduction == ST_NOT_REPRODUCED)
        st_verdict_note(
            verdict, st_format("The ranks did not part so in the replay, so the branch is not known. It may "
                               "depend on a clock, a file or the host."));
    else if (!find_branch(self, finding, sides, &raised) && sides[0].call && sides[1].call &&
             st_call_site(sides[0].log, sides[0].call) == st_call_site(sides[1].log, sides[1].call))
        ST_ADD(finding->details,
               st_format("no branch leads to the difference: it is in what this line is given"));
    if (!raised)
        return true;
    const st_log *log = sides[0].log;
    size_t rank =
        sides[raised < log->entries.items || raised >= log->entries.items + log->entries.count].party->rank;
    bool found;
    finding->rank = self->all->ranks.items[rank].rank;
    return st_search_focus(self, rank, error) && st_diagnose_raise(self, raised, &found, error);
}

static bool diagnose_mismatch(st_search *self, st_error *error)
{
    const st_standstill *standstill = self->all->standstill;
    st_finding finding = describe_mismatch(self);
    int64_t suspect = finding.rank;
    const st_rank_outcome *first = self->outcome;
    bool ran = st_search_focus(self, standstill->cause, error) && replay_mismatch(self, &finding, error);
    bool follows = first->has_raised && self->verdict->findings.count == 0;
    st_describe_sides(standstill, self->all, &finding.details);
    if (finding.rank < 0)
        ST_ADD(finding.details, st_format("nothing shows which side is in the wrong"));
    else if (finding.rank == suspect)
        ST_ADD(finding.details, st_format("rank %" PRId64 " is taken for the cause, since %s", suspect,
                                          standstill->disagreement.reason));
    st_verdict_insert(self->verdict, self->verdict->findings.count, finding);
    if (!follows)
        return ran;
    st_finding raised =
        st_finding_in_step("exception", first->failure.step, st_format("raised %s", first->failure.message));
    raised.rank = first->rank;
    raised.source = st_source_copy(&first->failure.source);
    st_verdict_insert(self->verdict, self->verdict->findings.count, raised);
    return ran;
}

/* Only a crash comes back in a replay. */
static bool diagnose_death(st_search *self, bool *explained, st_error *error)
{
    st_verdict *verdict = self->verdict;
    self->window.request.deadlocks = true;
    bool ran = st_search_try(self, verdict->symptom.step);
    st_replay *replay = &self->window.replay;
    const st_entry *line = ran ? st_find_entry(&replay->log, -1, STEPTRACE_LINE) : NULL;
    bool is_back = line && replay->fidelity != ST_DIVERGED && !replay->timed_out &&
                   !st_find_entry(&replay->log, verdict->symptom.step, STEPTRACE_UPDATE) &&
                   !st_find_entry(&replay->log, -1, STEPTRACE_FAILURE);
    self->window.request.deadlocks = false;
    if (is_back && st_signal_is_crash(replay->signal)) {
        st_source_free(&verdict->symptom.source); /* the last line that it logged is not where it died */
        replay->symptom = ST_REPRODUCED;
        return st_diagnose_failure(self, explained, error);
    }
    st_window_expire(&self->window);
    st_finding finding =
        st_finding_in_step("dead_rank", verdict->symptom.step, st_format("%s", verdict->symptom.message));
    finding.source =
        is_back ? st_source_of(&replay->log, line) : st_source_copy(st_last_place(self->outcome));
    ST_ADD(finding.details,
           st_format(is_back ? "it ends at this line in a replay too"
                             : "this is the last line that it logged: look for an out-of-memory kill, or "
                               "a fault of its machine"));
    st_verdict_insert(verdict, 0, finding);
    if (ran)
        verdict->reproduction = is_back ? ST_REPRODUCED : ST_NOT_REPRODUCED;
    return true;
}

static bool has_vanished(const st_rank_replay *rank, int64_t step)
{
    return !rank->timed_out && !st_find_entry(&rank->log, step, STEPTRACE_UPDATE) &&
           !st_find_entry(&rank->log, -1, STEPTRACE_FAILURE) &&
           !st_find_entry(&rank->log, -1, STEPTRACE_EXIT);
}

bool st_diagnose_vanished_rank(st_search *self, bool *explained, st_error *error)
{
    st_symptom *symptom = &self->verdict->symptom;
    const st_replay *replay = &self->window.replay;
    *explained = false;
    for (size_t i = 0; replay->ranks.count > 1 && i < replay->ranks.count; i++) {
        if (self->all->ranks.items[i].exited || !has_vanished(&replay->ranks.items[i], symptom->step))
            continue;
        free(symptom->message);
        symptom->kind = "dead_rank";
        symptom->rank = replay->ranks.items[i].number;
        symptom->message = st_format("rank %" PRId64 " ended with no exception and no exit", symptom->rank);
        st_window_expire(&self->window);
        *explained = true;
        return st_search_focus(self, i, error) && diagnose_death(self, explained, error);
    }
    return true;
}

static void add_undelivered(st_search *self)
{
    const st_standstill *standstill = self->all->standstill;
    const st_entry *call = standstill->waits[standstill->cause].call;
    st_finding finding =
        st_finding_in_step("stuck", call->step, st_format("%s", self->verdict->symptom.message));
    finding.source = st_source_of(&standstill->traffic.calls, call);
    finding.rank = ST_UNDECIDED_RANK;
    st_verdict_insert(self->verdict, 0, finding);
    st_verdict_give_up(self->verdict,
                       st_format("the ranks' logs agree, so suspect the network, a device, or a rank that "
                                 "the trace lacks"));
}

bool st_diagnose_standstill(st_search *self, bool *explained, st_error *error)
{
    st_standstill_kind kind = self->all->standstill->kind;
    *explained = true;
    if (kind == ST_MISMATCH)
        return diagnose_mismatch(self, error);
    if (kind == ST_DEAD_RANK)
        return diagnose_death(self, explained, error);
    if (kind == ST_STUCK_RANK)
        return st_diagnose_failure(self, explained, error);
    add_undelivered(self);
    return true;
}
