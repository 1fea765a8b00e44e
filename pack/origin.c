#include "pack/origin.h"

#include "base/text.h"
#include "base/value.h"
#include "bisect/numbering.h"
#include "capture/protocol.h"
#include "replay/alone.h"
#include "store/cursor.h"

#include <stdlib.h>

static const st_finding *find_finding(const st_origin *origin, int64_t step, int64_t rank)
{
    return st_verdict_finding_in(origin->is_pack ? &origin->pack.verdict : &origin->saved.verdict, step,
                                 rank);
}

const st_finding *st_origin_finding(const st_origin *origin)
{
    return find_finding(origin, origin->step, origin->rank);
}

bool st_origin_open(st_origin *origin, const char *path, int64_t attempt, int64_t step, int64_t rank,
                    st_error *error)
{
    *origin = (st_origin){.shown = path, .is_pack = st_is_pack(path), .is_alone = rank >= 0};
    if (origin->is_pack) {
        bool opened =
            st_pack_open(&origin->pack, path, error) && st_pack_has(&origin->pack, step, rank, error);
        origin->step = origin->pack.step;
        origin->rank = origin->pack.rank;
        return opened;
    }
    st_trace *trace = &origin->trace;
    if (!st_trace_open_attempt(trace, path, attempt, error) || !st_verdict_load(&origin->saved, trace, error))
        return false;
    if (trace->ranks.count == 0)
        return st_fail(error, "%s has no steps. Next: steptrace show %s", path, st_quote_path(path).text);
    const st_finding *finding = find_finding(origin, step, rank);
    origin->step = finding ? finding->step : step;
    origin->rank = rank >= 0                       ? rank
                   : finding && finding->rank >= 0 ? finding->rank
                                                   : trace->ranks.items[0].number;
    return st_check_rank(trace, origin->rank, error);
}

void st_origin_close(st_origin *origin)
{
    if (origin->is_pack)
        st_pack_close(&origin->pack);
    else
        st_trace_close(&origin->trace);
    st_saved_free(&origin->saved);
}

static void add_row(st_step_rows *rows, const st_log *log, int64_t step, bool has_snapshot)
{
    st_step_row row = {step, .has_snapshot = has_snapshot,
                       .is_finished = st_find_entry(log, step, STEPTRACE_UPDATE) != NULL};
    bool has_work = false;
    ST_EACH_ENTRY (entry, log) {
        const st_value *loss = st_value_find(log, entry, STEPTRACE_LOSS, "loss");
        has_work |= st_entry_is_point(entry) && entry->kind != STEPTRACE_FETCH;
        has_work |= entry->kind == STEPTRACE_FAILURE;
        if (loss && loss->flags & STEPTRACE_SAMPLED) {
            row.loss += loss->sample;
            row.losses++;
        }
    }
    row.loss /= row.losses ? (double)row.losses : 1;
    if (has_work)
        ST_ADD(*rows, row);
}

bool st_origin_steps(st_origin *origin, st_step_rows *rows, st_error *error)
{
    if (origin->is_pack) {
        const st_log *log = &origin->pack.log;
        add_row(rows, log, origin->step, st_find_entry(log, origin->step, STEPTRACE_SNAPSHOT) != NULL);
        return true;
    }
    const st_rank *rank = st_trace_rank(&origin->trace, origin->rank);
    size_t next = 0;
    st_cursor cursor;
    st_cursor_open(&cursor, &origin->trace, rank, 0);
    while (st_cursor_next(&cursor, error)) {
        while (next < rank->snapshots.count && rank->snapshots.items[next] < cursor.step)
            next++;
        add_row(rows, &cursor.log, cursor.step,
                next < rank->snapshots.count && rank->snapshots.items[next] == cursor.step);
    }
    st_cursor_close(&cursor);
    return !cursor.failed;
}

static void copy_events(st_log *events, const st_log *log, int64_t step)
{
    ST_EACH_ENTRY (entry, log)
        if (entry->step == step && st_entry_is_event(entry))
            st_copy_without_data(events, log, entry);
}

bool st_origin_events(st_origin *origin, st_log *events, st_error *error)
{
    const st_finding *finding = st_origin_finding(origin);
    if (origin->is_pack || finding)
        copy_events(events, origin->is_pack ? &origin->pack.log : &finding->evidence.log, origin->step);
    if (origin->is_pack || events->entries.count)
        return true;
    st_log records = {0};
    bool read = st_read_steps(&origin->trace, st_trace_rank(&origin->trace, origin->rank), origin->step,
                              origin->step, &records, error);
    copy_events(events, &records, origin->step);
    st_log_free(&records);
    return read;
}

static bool refuse_event(const st_origin *origin, const st_log *log, int64_t event, st_error *error)
{
    return st_fail(error,
                   "there is no event %" PRId64 ": step %" PRId64 " has %" PRId64 " on rank %" PRId64
                   ". Next: steptrace dump %s --step %" PRId64 " --list",
                   event, origin->step, st_count_events(log, origin->step), origin->rank,
                   st_quote_path(origin->shown).text, origin->step);
}

static bool replay_trace(st_origin *origin, st_request request, st_capture *capture, st_error *error)
{
    const st_finding *finding = st_origin_finding(origin);
    st_error ignored = {0};
    request.first = request.last = origin->step;
    request.has_rank = true;
    request.rank = request.options.debugging.rank = origin->rank;
    request.alone =
        origin->is_alone && st_can_run_alone(&origin->trace, origin->step, origin->rank, &ignored);
    request.deadlocks = finding && strcmp(finding->kind, "collective_mismatch") == 0;
    st_number_as_saved(&request, &origin->saved, &origin->trace);
    if (!st_replay_run(&capture->replay, &origin->trace, &request, error))
        return false;
    int64_t event = request.options.debugging.event;
    capture->event = event < 0 ? NULL : st_numbered_event(&capture->replay.log, origin->step, event);
    return event < 0 || capture->event || refuse_event(origin, &capture->replay.log, event, error);
}

/* The runner counts only the events that are on the tape. */
static int64_t place_on_tape(const st_log *tape, const st_entry *event)
{
    int64_t place = 0;
    ST_EACH_ENTRY (entry, tape) {
        const char *name = st_log_text(tape, entry->name);
        if (entry->kind != ST_TAPE_ENTRY || (strcmp(name, "call") != 0 && strcmp(name, "data") != 0))
            continue;
        if (st_tape_event(tape, entry) == event->ordinal)
            return place;
        place++;
    }
    return -1;
}

static bool replay_pack(st_origin *origin, st_request request, st_capture *capture, st_error *error)
{
    const st_log *log = &origin->pack.log;
    int64_t number = request.options.debugging.event;
    const st_entry *event = st_numbered_event(log, origin->step, number);
    if (!event)
        return refuse_event(origin, log, number, error);
    st_runner runner = {.options = request.options, .variables = request.variables};
    runner.options.debugging.event = place_on_tape(log, event);
    st_pack_run run = {0};
    bool ran = st_pack_replay(&run, &origin->pack, &runner, error);
    capture->replay = run.replay;
    st_strings_free(&run.differences);
    ST_EACH_ENTRY (entry, &capture->replay.log)
        if (st_entry_is_work(entry) && entry->ordinal == event->ordinal)
            capture->event = entry;
    return ran && (capture->event ||
                   st_fail(error, "the pack did not run event %" PRId64 ". Next: steptrace replay %s", number,
                           st_quote_path(origin->shown).text));
}

bool st_origin_capture(st_origin *origin, int64_t event, const char *hook, const st_replay_options *options,
                       st_capture *capture, st_error *error)
{
    *capture = (st_capture){0};
    st_request request = {.options = *options};
    request.options.debugging = (st_debugging){.has_rank = true, .has_event = event >= 0, .event = event};
    request.variables = (const char *const[]){hook ? ST_ENV_HOOK : ST_ENV_KEEP, hook ? hook : "1", NULL};
    return (origin->is_pack ? replay_pack : replay_trace)(origin, request, capture, error);
}
