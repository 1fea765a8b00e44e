#include "bisect/flaky.h"

#include "bisect/flaky_repeats.h"
#include "bisect/search.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const double most_chance = 0.05;
static const double tail = 0.025;

enum {
    RAREST_USUAL = 4, /* a result is the usual one if at least one repeat in so many gives it */
    MORE_REPEATS = 3
};

typedef struct {
    st_flakiness *result;
    const st_trace *trace;
    const st_request *request;
    st_repeats repeats;
    bool results_vary;
    bool by_result; /* nothing else fails, so to give an unusual result is to fail */
    uint64_t usual;
} judge;

static int64_t count_alike(const st_repeats *repeats, uint64_t key)
{
    int64_t count = 0;
    for (size_t i = 0; i < repeats->kept.count; i++)
        count += repeats->kept.items[i].ending.key == key;
    return count;
}

static void find_usual_result(judge *self)
{
    int64_t most = 0;
    int64_t count = (int64_t)self->repeats.kept.count;
    for (int64_t i = 0; i < count; i++) {
        const st_ending *ending = &self->repeats.kept.items[i].ending;
        if (ending->symptom.kind)
            return;
        int64_t alike = count_alike(&self->repeats, ending->key);
        self->usual = alike > most ? ending->key : self->usual;
        most = alike > most ? alike : most;
    }
    self->results_vary = most < count;
    self->by_result = most > 1 && most * RAREST_USUAL >= count;
}

static bool has_failed(const judge *self, const st_ending *ending)
{
    return self->by_result ? ending->key != self->usual : ending->symptom.kind != NULL;
}

/* The passes, and the failures that are like one, if that is the first of them. */
static st_groups groups_from(const judge *self, size_t first)
{
    const st_ending *like = &self->repeats.kept.items[first].ending;
    st_groups groups = {.failed_at = like->time};
    for (size_t i = 0; i < self->repeats.kept.count; i++) {
        const st_ending *ending = &self->repeats.kept.items[i].ending;
        if (!has_failed(self, ending))
            ST_ADD(groups.passes, i);
        else if (self->by_result || ending->key == like->key)
            ST_ADD(groups.failures, i);
    }
    return groups;
}

static st_symptom symptom_of(const judge *self, const st_ending *ending)
{
    const st_symptom *seen = &ending->symptom;
    if (self->by_result)
        return (st_symptom){"divergence", self->result->step, -1,
                            .message = st_format("gave another result than most repeats")};
    return (st_symptom){
        seen->kind, seen->step, seen->rank, st_format("%s", seen->message), st_source_copy(&seen->source),
        NULL};
}

/* Takes the split's summary over. */
static bool accuse(judge *self, st_kept_repeat *repeat, const st_split *split, const st_groups *groups,
                   st_error *error)
{
    st_log log = {0};
    bool read = st_repeat_take_log(repeat, split->rank, &log, error);
    if (read) {
        st_finding finding =
            st_finding_at(split->kind, &log, &log.entries.items[split->entry], split->summary);
        finding.rank = repeat->ranks.items[split->rank].number;
        ST_ADD(finding.details,
               st_format("it splits %zu failed (%s) from %zu passed; the chance of a coincidence is %.2g",
                         groups->failures.count, groups->symptom->kind, groups->passes.count, split->chance));
        if (repeat->start_differs)
            ST_ADD(finding.details, st_format("the step did not start from the recorded state, so the cause "
                                              "may lie in an earlier step"));
        ST_ADD(self->result->verdict.findings, finding);
    } else {
        free(split->summary);
    }
    st_log_free(&log);
    return read;
}

static bool add_way(judge *self, size_t first, st_error *error)
{
    st_kept_repeat *repeat = &self->repeats.kept.items[first];
    st_groups groups = groups_from(self, first);
    st_way way = {symptom_of(self, &repeat->ending), (int64_t)groups.failures.count, -1};
    groups.symptom = &way.symptom;
    st_split split;
    bool splits = groups.passes.count && st_find_split(&self->repeats.sightings, &groups, &split);
    bool added = !splits || accuse(self, repeat, &split, &groups, error);
    way.chance = splits ? split.chance : -1;
    ST_ADD(self->result->ways, way);
    self->result->failures += way.count;
    free(groups.passes.items);
    free(groups.failures.items);
    return added;
}

static bool add_ways(judge *self, st_error *error)
{
    const st_repeats *repeats = &self->repeats;
    for (size_t i = 0; self->by_result && i < repeats->kept.count; i++)
        if (has_failed(self, &repeats->kept.items[i].ending))
            return add_way(self, i, error);
    for (int64_t count = (int64_t)repeats->kept.count; count > 0; count--)
        for (size_t i = 0; i < repeats->kept.count; i++) {
            const st_kept_repeat *repeat = &repeats->kept.items[i];
            if (repeat->logs && repeat->ending.symptom.kind &&
                count_alike(repeats, repeat->ending.key) == count && !add_way(self, i, error))
                return false;
        }
    return true;
}

/* Clopper and Pearson's bound: the rate at which so few failures are only just plausible. */
static double highest_rate(int64_t failures, int64_t passes)
{
    double low = 0;
    double high = 1;
    while (passes && high - low > 1e-9) {
        double rate = (low + high) / 2;
        double chance = 0;
        double log_term = (double)(failures + passes) * log1p(-rate);
        for (int64_t i = 0; i <= failures; i++) {
            chance += exp(log_term);
            log_term += log((double)(failures + passes - i) / (double)(i + 1) * rate / (1 - rate));
        }
        *(chance > tail ? &low : &high) = rate;
    }
    return high;
}

static void suggest(const judge *self, int64_t times, const char *option)
{
    char *path = st_trace_arguments(self->trace);
    self->result->verdict.next =
        st_format("steptrace flaky %s --step %" PRId64 " --times %" PRId64 "%s%s", path, self->result->step,
                  times, self->request->options.on_stream ? " --on-stream" : "", option);
    free(path);
}

static void judge_without_failures(const judge *self)
{
    const st_repeats *repeats = &self->repeats;
    st_flakiness *result = self->result;
    st_verdict *verdict = &result->verdict;
    if (self->results_vary)
        st_verdict_note(
            verdict,
            st_format("The repeats give different results; steptrace replay names the event that varies."));
    if (repeats->has_streams && !self->request->options.on_stream) {
        st_verdict_give_up(verdict, st_format("no repeat failed, but each launch was waited for, which hides "
                                              "races between the job's streams"));
        suggest(self, result->wanted, " --on-stream");
    } else if (repeats->ran_out || repeats->astray || repeats->has_symptom) {
        st_verdict_give_up(verdict, st_format("no repeat failed, but %s", repeats->has_symptom
                                                                              ? "the recorded step did"
                                                                              : "not all of them count"));
        suggest(self, result->wanted * (repeats->has_symptom ? MORE_REPEATS : 1), "");
    } else if (repeats->why_unlike && !self->results_vary) {
        st_verdict_give_up(verdict,
                           st_format("the repeats agree with each other and not with the recording: %s",
                                     repeats->why_unlike));
        st_suggest_replay(verdict, self->trace, result->step);
    } else {
        verdict->reason = st_format("no repeat failed, though a rarer failure may have been missed");
    }
}

/* What may be a coincidence is a candidate, and is dropped beside a finding that is not. */
static bool keep_certain_findings(st_flakiness *result)
{
    st_finding *findings = result->verdict.findings.items;
    size_t certain = 0;
    for (size_t i = 0, at = 0; i < result->ways.count; i++) {
        double chance = result->ways.items[i].chance;
        if (chance >= 0 && chance <= most_chance * (1 + 1e-9)) {
            st_finding displaced = findings[certain];
            findings[certain++] = findings[at];
            findings[at] = displaced;
        }
        at += chance >= 0;
    }
    while (certain && result->verdict.findings.count > certain)
        st_finding_free(&findings[--result->verdict.findings.count]);
    return certain > 0;
}

static void judge_with_failures(const judge *self)
{
    st_flakiness *result = self->result;
    st_verdict *verdict = &result->verdict;
    if (result->passes == 0) {
        st_verdict_give_up(verdict, st_format("every repeat failed, so there is no pass to compare with"));
        char *path = st_trace_arguments(self->trace);
        verdict->next = st_format("steptrace bisect %s", path);
        free(path);
    } else if (keep_certain_findings(result)) {
        verdict->conclusion = ST_FOUND;
    } else if (verdict->findings.count || result->passes == 1) {
        st_verdict_give_up(
            verdict, st_format("these are too few passes and failures to tell a cause from a coincidence"));
        suggest(self, result->wanted * MORE_REPEATS, "");
    } else {
        st_verdict_give_up(
            verdict,
            st_format(
                "no event splits the passes from the failures. What decides may be on the host, such as a "
                "clock, a file or a thread, or too small a part of values that always vary"));
    }
}

static void conclude(const judge *self)
{
    const st_repeats *repeats = &self->repeats;
    st_flakiness *result = self->result;
    st_verdict *verdict = &result->verdict;
    result->astray = repeats->astray;
    result->passes = (int64_t)repeats->kept.count - result->failures;
    result->least = 1 - highest_rate(result->passes, result->failures);
    result->most = highest_rate(result->failures, result->passes);
    if (repeats->astray)
        st_verdict_note(
            verdict,
            st_format("%" PRId64 " did not get to the step's recorded start, and do not count. The first: %s",
                      repeats->astray, repeats->why_astray));
    if (repeats->ran_out)
        st_verdict_note(
            verdict,
            st_format(
                "The time limit ended a repeat, which does not count. If it hung, add --hang-timeout."));
    st_verdict_copy_notes(verdict, &repeats->notes);
    if (repeats->kept.count == 0) {
        st_verdict_give_up(
            verdict, st_format(repeats->astray ? "no repeat got to the step" : "no repeat ended in time"));
        st_suggest_replay(verdict, self->trace, result->step);
    } else if (result->failures) {
        judge_with_failures(self);
    } else {
        judge_without_failures(self);
    }
}

bool st_flaky_run(st_flakiness *result, st_trace *trace, const st_request *request, int64_t times,
                  st_error *error)
{
    *result = (st_flakiness){.step = request->last, .wanted = times};
    judge self = {.result = result, .trace = trace, .request = request};
    bool ran = st_repeats_run(&self.repeats, trace, request, times, error);
    if (ran)
        find_usual_result(&self);
    ran = ran && add_ways(&self, error);
    if (ran)
        conclude(&self);
    st_repeats_free(&self.repeats);
    return ran;
}

void st_flakiness_free(st_flakiness *result)
{
    for (size_t i = 0; i < result->ways.count; i++)
        st_symptom_free(&result->ways.items[i].symptom);
    free(result->ways.items);
    st_verdict_free(&result->verdict);
}
