/* Reading a pack, and taking stock of what its tape holds. */
#include "base/value.h"
#include "bisect/numbering.h"
#include "pack/pack.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <json.h>
#include <stdlib.h>
#include <sys/stat.h>

bool st_is_pack(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static const char *member(json_object *step, const char *key)
{
    const char *text = json_object_get_string(json_object_object_get(step, key));
    return text ? text : "";
}

static const char *known_reason(const char *why)
{
    static const char *const reasons[] = {"collective", "compiled", "native", "dataset", "start-up"};
    for (size_t i = 0; i < ST_COUNT(reasons); i++)
        if (strcmp(why, reasons[i]) == 0)
            return reasons[i];
    return "unsupported";
}

static uint64_t *tally_of(st_pack_bytes *bytes, const char *why)
{
    return strcmp(why, "received") == 0                             ? &bytes->received
           : strcmp(why, "effect") == 0                             ? &bytes->effects
           : strcmp(why, "changed") == 0                            ? &bytes->changed
           : strcmp(why, "kept") == 0 || strcmp(why, "result") == 0 ? &bytes->kept
                                                                    : &bytes->start;
}

typedef struct {
    st_pack *pack;
    st_map events, counted, reasons; /* the last from ordinals to places in `whys` */
    ST_ARRAY(const char *) whys;
    bool has_changed;
} stock;

static void count_bytes(stock *self, const st_entry *entry, const char *why)
{
    const st_log *log = &self->pack->log;
    self->has_changed |= strcmp(why, "changed") == 0;
    ST_EACH_VALUE (value, log, entry) {
        const st_blob *blob = st_log_blob(log, value->summary.digest);
        if (blob && st_map_get(&self->counted, blob->digest.low) == ST_NONE) {
            st_need(st_map_set(&self->counted, blob->digest.low, 0));
            *tally_of(&self->pack->bytes, why) += blob->size;
        }
    }
}

static void note_event(stock *self, const st_entry *entry, json_object *step, bool is_call)
{
    st_pack *pack = self->pack;
    uint32_t ordinal = (uint32_t)st_tape_event(&pack->log, entry);
    size_t at = st_map_get(&self->events, ordinal);
    if (at == ST_NONE)
        return;
    const st_entry *event = &pack->log.entries.items[at];
    bool is_custom = is_call && fnmatch("@(aten|fsdp).*", member(step, "op"), FNM_EXTMATCH) != 0;
    const char *name = st_log_text(&pack->log, event->name);
    if (is_custom && !st_strings_contain(&pack->custom, name))
        ST_ADD(pack->custom, st_format("%s", name));
    st_need(st_map_set(&self->reasons, ordinal, self->whys.count));
    ST_ADD(self->whys, is_custom ? "custom" : is_call ? NULL : known_reason(member(step, "why")));
    if (self->has_changed && !pack->disturbed)
        pack->disturbed = event;
}

static void take_stock(st_pack *pack)
{
    const st_log *log = &pack->log;
    stock self = {pack, .events = st_index_work(log, pack->step)};
    ST_EACH_ENTRY (entry, log) {
        const char *name = st_log_text(log, entry->name);
        if (entry->kind != ST_TAPE_ENTRY)
            continue;
        json_object *step = json_tokener_parse(st_log_text(log, entry->detail));
        count_bytes(&self, entry, member(step, "why"));
        if (strcmp(name, "call") == 0 || strcmp(name, "data") == 0)
            note_event(&self, entry, step, strcmp(name, "call") == 0);
        json_object_put(step);
    }
    ST_EACH_ENTRY (event, log) {
        if (event->step != pack->step || !st_entry_is_work(event))
            continue;
        size_t at = st_map_get(&self.reasons, (uint32_t)event->ordinal);
        /* What is not on the tape is a collective's arrival, or a launch outside any operator. */
        const char *why = at < self.whys.count               ? self.whys.items[at]
                          : event->flags & STEPTRACE_ARRIVAL ? "collective"
                                                             : "native";
        if (why)
            ST_ADD(pack->applied, ((st_applied){event, why}));
        pack->failing = event->ordinal == pack->event ? event : pack->failing;
        pack->events++;
    }
    st_map_free(&self.events);
    st_map_free(&self.counted);
    st_map_free(&self.reasons);
    free(self.whys.items);
}

static bool read_label(st_pack *pack)
{
    const st_log *log = &pack->log;
    const st_entry *label = st_find_entry(log, -1, STEPTRACE_LAUNCH);
    if (!label)
        return false;
    pack->step = label->step;
    pack->rank = st_value_integer(log, label, STEPTRACE_SETTING, "rank", -1);
    pack->event = st_value_integer(log, label, STEPTRACE_SETTING, "event", -1);
    int64_t fidelity = st_value_integer(log, label, STEPTRACE_SETTING, "fidelity", -1);
    pack->fidelity = (st_fidelity)fidelity;
    ST_EACH_VALUE (value, log, label) {
        char *note = value->role == STEPTRACE_NOTE ? st_value_bytes(log, value) : NULL;
        if (note)
            ST_ADD(pack->notes, note);
    }
    return pack->rank >= 0 && fidelity >= ST_EXACT && fidelity <= ST_DIVERGED &&
           st_find_entry(log, pack->step, ST_TAPE_ENTRY);
}

bool st_pack_open(st_pack *pack, const char *path, st_error *error)
{
    *pack = (st_pack){.shown = path};
    bool opened = st_lone_file_read(path, ST_PACK_NAME, &pack->log, error) &&
                  st_blobs_check(&pack->log, error) &&
                  (read_label(pack) || st_fail_damaged(error, "%s is damaged: it holds no step", path));
    if (!opened)
        return false;
    struct stat status;
    pack->size = stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
    pack->has_verdict = st_verdict_from_log(&pack->verdict, &pack->log);
    take_stock(pack);
    return true;
}

void st_pack_close(st_pack *pack)
{
    st_log_free(&pack->log);
    st_verdict_free(&pack->verdict);
    free(pack->applied.items);
    st_strings_free(&pack->custom);
    st_strings_free(&pack->notes);
    *pack = (st_pack){0};
}

bool st_pack_has(const st_pack *pack, int64_t step, int64_t rank, st_error *error)
{
    return ((step < 0 || step == pack->step) && (rank < 0 || rank == pack->rank)) ||
           st_fail(error,
                   "%s holds only step %" PRId64 " of rank %" PRId64
                   ". Next: leave out --step and --rank, or "
                   "make another pack from the trace with steptrace pack DIR --step %" PRId64
                   " --rank %" PRId64 " -o FILE",
                   pack->shown, pack->step, pack->rank, step < 0 ? pack->step : step,
                   rank < 0 ? pack->rank : rank);
}

st_finding st_pack_failure(const st_pack *pack)
{
    const st_entry *event = pack->failing;
    const char *kind = event->flags & STEPTRACE_FAILED ? "exception" : "fault";
    const char *summary = event->error ? st_log_text(&pack->log, event->error) : "never finished";
    for (size_t i = pack->verdict.findings.count; i-- > 0;) {
        const st_finding *finding = &pack->verdict.findings.items[i];
        if (finding->rank == pack->rank && st_event_of_finding(&pack->log, finding) == event) {
            kind = finding->kind;
            summary = finding->summary ? finding->summary : summary;
        }
    }
    st_finding failure = st_finding_at(kind, &pack->log, event, st_format("%s", summary));
    failure.rank = pack->rank;
    return failure;
}
