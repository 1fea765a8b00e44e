#include "bisect/non_finite.h"

#include "base/value.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum {
    HOST_READS_TRIED = 4,
    TEST_DEPTH = 16
};

static bool is_strong(st_cause cause)
{
    return cause.kind >= ST_CAUSE_OPERATOR;
}

static bool is_mask_like(const st_value *value)
{
    return !value->summary.nans && !value->summary.positive_infinities;
}

static st_cause earlier_of(st_cause a, st_cause b)
{
    if (!is_strong(a) || !is_strong(b))
        return b.kind > a.kind ? b : a;
    if ((a.kind >= ST_CAUSE_EARLIER) != (b.kind >= ST_CAUSE_EARLIER))
        return a.kind >= ST_CAUSE_EARLIER ? a : b;
    if (a.taint != b.taint && a.entry && b.entry)
        return b.entry->step < a.entry->step ||
                       (b.entry->step == a.entry->step && b.entry->time < a.entry->time)
                   ? b
                   : a;
    return b.entry < a.entry ? b : a;
}

/* For memory that no replayed event wrote. */
static st_cause outside_cause(const st_taint *taint, const st_value *value)
{
    const st_flow *flow = &taint->flow;
    const st_entry *reader = st_flow_owner(flow, value);
    const st_value *name = st_flow_name(flow, value, false);
    const st_tensor_history *past = name ? st_history_find(taint->history, flow->log, name) : NULL;
    if (past && past->since > 0 && past->since <= taint->first_step)
        return (st_cause){ST_CAUSE_EARLIER, reader, name, taint};
    if (is_mask_like(value) || (past && name->role == STEPTRACE_BUFFER && !value->summary.nans))
        return (st_cause){ST_CAUSE_MASK, reader, name, taint};
    const st_value *batch = st_flow_name(flow, value, true);
    if (batch && (taint->first_step == 0 || st_flow_owner(flow, batch)->step > taint->first_step ||
                  st_flow_owner(flow, batch)->kind == STEPTRACE_FETCH))
        return (st_cause){ST_CAUSE_DATA, st_flow_owner(flow, batch), batch, taint};
    bool was_constant =
        past && (past->since == 0 || (past->since < 0 && past->first_nans + past->first_infinities));
    bool was_given =
        name && !(name->flags & STEPTRACE_LONG_LIVED) && st_flow_owner(flow, name)->step > taint->first_step;
    if (was_constant || was_given || taint->first_step == 0)
        return (st_cause){ST_CAUSE_DATA, reader, name, taint};
    return (st_cause){past ? ST_CAUSE_UNSEEN : ST_CAUSE_UNKNOWN, reader, name, taint};
}

st_cause st_taint_cause(const st_taint *taint, const st_value *value)
{
    st_cause cause = {0};
    if (!st_non_finite(&value->summary))
        return cause;
    if (value->role == STEPTRACE_WRITE)
        return taint->causes[st_flow_index(&taint->flow, value)];
    const st_value *last = NULL;
    const st_value *oldest = st_flow_last_piece(&taint->flow, value);
    ST_EACH_WRITE (write, &taint->flow, value) {
        cause = earlier_of(cause, taint->causes[st_flow_index(&taint->flow, write)]);
        if ((last = write) == oldest)
            break;
    }
    if (cause.kind != ST_CAUSE_NONE)
        return cause;
    cause = outside_cause(taint, value);
    if (last && cause.kind != ST_CAUSE_EARLIER && cause.kind != ST_CAUSE_MASK &&
        last->storage == value->storage && last->offset <= value->offset &&
        !st_flow_name(&taint->flow, value, true))
        cause.kind = ST_CAUSE_UNSEEN;
    return cause;
}

static st_cause cause_of_reads(const st_taint *taint, const st_entry *entry)
{
    st_cause cause = {0};
    ST_EACH_VALUE (read, taint->flow.log, entry)
        if (read->role == STEPTRACE_READ)
            cause = earlier_of(cause, st_taint_cause(taint, read));
    return cause;
}

/* NaNs explain the most and minus infinity the least, since that may be a mask made by arithmetic. */
typedef struct {
    st_cause by_kind[3];
    bool had_positive;
} inheritance;

/* Without a `write`, every read counts. */
static void inherit(inheritance *from, const st_taint *taint, const st_entry *entry, const st_value *write)
{
    ST_EACH_VALUE (read, taint->flow.log, entry) {
        if ((write ? !st_flow_feeds(read, write) : read->role != STEPTRACE_READ) ||
            !st_non_finite(&read->summary) || st_flow_is_leftover(&taint->flow, read))
            continue;
        size_t kind = read->summary.nans ? 0 : read->summary.positive_infinities ? 1 : 2;
        from->had_positive |= read->summary.positive_infinities > 0;
        from->by_kind[kind] = earlier_of(from->by_kind[kind], st_taint_cause(taint, read));
    }
}

static st_cause inherited_cause(const st_taint *taint, const st_entry *entry, const st_value *write,
                                bool *changed)
{
    inheritance from = {0};
    st_senders senders = {0};
    inherit(&from, taint, entry, write);
    if (taint->find_senders)
        taint->find_senders(taint->context, taint, entry, &senders);
    for (size_t i = 0; i < senders.count; i++)
        inherit(&from, senders.items[i].taint, senders.items[i].entry, NULL);
    free(senders.items);
    *changed = write->summary.nans || (write->summary.positive_infinities && !from.had_positive);
    for (size_t i = 0; i < ST_COUNT(from.by_kind); i++)
        if (is_strong(from.by_kind[i]))
            return from.by_kind[i];
    return earlier_of(earlier_of(from.by_kind[0], from.by_kind[1]), from.by_kind[2]);
}

static st_cause cause_of_write(const st_taint *taint, const st_entry *entry, const st_value *write,
                               st_cause on_host)
{
    const st_log *log = taint->flow.log;
    bool changed;
    st_cause inherited = inherited_cause(taint, entry, write, &changed);
    if (is_strong(inherited) || inherited.kind == ST_CAUSE_UNWRITTEN ||
        (inherited.kind == ST_CAUSE_MASK && !changed))
        return inherited;
    if (entry->flags & STEPTRACE_UNWRITTEN)
        return (st_cause){ST_CAUSE_UNWRITTEN, entry, write, taint};
    const char *scalars = st_log_text(log, entry->detail);
    bool given_nan = st_is_given_nan(log, entry);
    bool from_outside = st_flow_brings_in_data(log, entry);
    bool is_arithmetic =
        fnmatch("aten.@(add|sub|mul|div)?(_)", st_log_text(log, entry->name), FNM_EXTMATCH) == 0;
    bool from_host =
        given_nan || (is_arithmetic && strstr(scalars, "Infinity")) || (from_outside && !is_mask_like(write));
    if (from_host && is_strong(on_host)) /* it went through item() */
        return on_host.entry ? on_host : (st_cause){on_host.kind, entry, NULL, taint};
    if (!write->summary.nans && (strstr(scalars, "Infinity") || (from_outside && is_mask_like(write))))
        return (st_cause){ST_CAUSE_MASK, entry, write, taint};
    return (st_cause){from_outside ? ST_CAUSE_DATA : ST_CAUSE_OPERATOR, entry, from_outside ? NULL : write,
                      taint};
}

/* Collating a batch only moves what the dataset holds, so the batch is the place to name. */
static void blame_batch(st_taint *taint, const st_entry *fetch)
{
    ST_EACH_VALUE (value, taint->flow.log, fetch) {
        if (!st_non_finite(&value->summary) || is_mask_like(value))
            continue;
        ST_EACH_WRITE (write, &taint->flow, value) {
            st_cause *cause = &taint->causes[st_flow_index(&taint->flow, write)];
            if (cause->taint == taint && (cause->kind == ST_CAUSE_DATA || cause->kind == ST_CAUSE_UNKNOWN))
                *cause = (st_cause){ST_CAUSE_DATA, fetch, value, taint};
        }
    }
}

/* Whether a Python number of the loop is NaN or infinite at the first replayed point. */
static bool starts_with_bad_number(const st_log *log)
{
    bool found = false;
    ST_EACH_ENTRY (entry, log) {
        if (!st_entry_is_point(entry) || entry->flags & STEPTRACE_WARM_UP || entry->kind == STEPTRACE_ORIGIN)
            continue;
        ST_EACH_VALUE (value, log, entry) {
            char *tree = value->role == STEPTRACE_VARIABLE && st_value_is_text(log, value)
                             ? st_value_bytes(log, value)
                             : NULL;
            found |= tree && (strstr(tree, "[\"nan\",") || strstr(tree, "Infinity"));
            free(tree);
        }
        break;
    }
    return found;
}

void st_taint_init(st_taint *taint, const st_log *log, const st_history *history, int64_t first_step)
{
    *taint = (st_taint){.history = history, .first_step = first_step};
    st_flow_init(&taint->flow, log);
    taint->causes = st_allocate(log->values.count, sizeof *taint->causes);
    taint->on_host.kind = first_step > 0 && starts_with_bad_number(log) ? ST_CAUSE_UNKNOWN : ST_CAUSE_NONE;
}

void st_taint_advance(st_taint *taint, size_t end)
{
    const st_log *log = taint->flow.log;
    while (taint->done < end) {
        const st_entry *entry = &log->entries.items[taint->done++];
        if (entry->kind == STEPTRACE_FETCH)
            blame_batch(taint, entry);
        if (st_entry_is_work(entry) && entry->flags & STEPTRACE_HOST_READ &&
            is_strong(cause_of_reads(taint, entry)))
            taint->on_host = cause_of_reads(taint, entry);
        ST_EACH_VALUE (write, log, entry)
            if (write->role == STEPTRACE_WRITE && st_non_finite(&write->summary))
                taint->causes[st_flow_index(&taint->flow, write)] =
                    cause_of_write(taint, entry, write, taint->on_host);
    }
}

void st_taint_free(st_taint *taint)
{
    st_flow_free(&taint->flow);
    free(taint->causes);
    *taint = (st_taint){0};
}

/* Looks through tests such as isfinite(x).all() for the numbers that they were about. */
static st_cause cause_of_test(const st_taint *taint, const st_entry *test)
{
    const st_flow *flow = &taint->flow;
    const st_entry *pending[TEST_DEPTH] = {test};
    st_cause cause = {0};
    for (size_t next = 0, count = 1; next < count && cause.kind <= ST_CAUSE_MASK; next++) {
        cause = cause_of_reads(taint, pending[next]);
        ST_EACH_VALUE (read, flow->log, pending[next]) {
            bool is_flag =
                read->role == STEPTRACE_READ && st_number_is_integer(st_value_number(flow->log, read));
            const st_value *write = is_flag ? st_flow_next_write(flow, read, NULL) : NULL;
            if (write && count < TEST_DEPTH)
                pending[count++] = st_flow_owner(flow, write);
        }
    }
    return cause.kind == ST_CAUSE_MASK ? (st_cause){0} : cause;
}

static bool says(const st_log *log, const st_entry *failure, const char *pattern)
{
    return fnmatch(pattern, st_log_text(log, failure->error), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static bool speaks_of_numbers(const st_log *log, const st_entry *failure)
{
    return says(log, failure, "*@(nan|inf|finite)?([!a-z]*)");
}

/* Such errors are not how a job objects to a number, unless they say so. */
static bool is_about_something_else(const st_log *log, const st_entry *failure)
{
    return failure &&
           fnmatch("@(Key|Type|Attribute|Name|UnboundLocal|Import|ModuleNotFound|OS|FileNotFound|Permission)"
                   "Error",
                   st_log_text(log, failure->name), FNM_EXTMATCH) == 0 &&
           !speaks_of_numbers(log, failure);
}

/* The operator would have refused finite numbers too. An index may have been made from a NaN. */
static bool is_about_form(const st_log *log, const st_entry *failed)
{
    return says(log, failed, "*@(size|shape|dimension|dtype|scalar type|same device|out of memory)*") &&
           !says(log, failed, "*ind@(ex|ices)*") && !speaks_of_numbers(log, failed);
}

/* A job that went on to call its model, and ended in that pass, had put up with what it read before. */
static size_t first_relevant(const st_log *log)
{
    const st_entry *call = NULL;
    ST_EACH_ENTRY (entry, log)
        call = entry->kind == STEPTRACE_CALL ? entry : entry->kind == STEPTRACE_BACKWARD ? NULL : call;
    return call ? st_log_index(log, call) : 0;
}

st_cause st_taint_cause_of_failure(const st_taint *taint, const st_entry *failed)
{
    const st_log *log = taint->flow.log;
    st_cause cause = failed && !is_about_form(log, failed) ? cause_of_test(taint, failed) : (st_cause){0};
    if (failed || is_about_something_else(log, st_find_entry(log, -1, STEPTRACE_FAILURE)))
        return cause;
    size_t tried = 0;
    size_t first = first_relevant(log);
    for (size_t i = log->entries.count; !cause.kind && tried < HOST_READS_TRIED && i-- > first;) {
        const st_entry *entry = &log->entries.items[i];
        if (!st_entry_is_work(entry) || (tried > 0 && !(entry->flags & STEPTRACE_HOST_READ)))
            continue;
        tried++;
        cause = entry->flags & STEPTRACE_HOST_READ ? cause_of_test(taint, entry) : cause;
        ST_EACH_VALUE (write, log, entry) /* the last operator's result may have left through numpy() */
            if (write->role == STEPTRACE_WRITE && is_strong(st_taint_cause(taint, write)))
                cause = st_taint_cause(taint, write);
    }
    return cause;
}

bool st_is_given_nan(const st_log *log, const st_entry *event)
{
    return strstr(st_log_text(log, event->detail), "NaN") != NULL;
}
