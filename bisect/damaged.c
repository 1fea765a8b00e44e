#include "bisect/damaged.h"

#include "store/damage.h"

#include <stdlib.h>

bool st_refuse_damaged(const st_trace *trace, st_error *error)
{
    const st_damage *gap = st_trace_first_gap(trace);
    return st_fail_damaged(error, "%s, and the rest does not decide",
                           (gap ? gap : trace->damage.items)->message);
}

/* Whatever happened in a gap seems to happen in the step after it. */
static bool follows_gap(const st_finding *finding, const st_trace *trace)
{
    for (size_t i = 0; i < trace->damage.count; i++) {
        const st_damage *each = &trace->damage.items[i];
        if (each->hides_steps && finding->step >= each->first && finding->step - 1 <= each->last)
            return true;
    }
    return false;
}

bool st_heed_damage(st_verdict *verdict, const st_trace *trace, st_error *error)
{
    bool stands = verdict->conclusion == ST_FOUND;
    for (size_t i = 0; i < verdict->findings.count; i++)
        stands &= !follows_gap(&verdict->findings.items[i], trace);
    if (trace->damage.count && !stands)
        return st_refuse_damaged(trace, error);
    st_note_damage(verdict, trace);
    return true;
}

void st_note_damage(st_verdict *verdict, const st_trace *trace)
{
    if (trace->damage.count && verdict->conclusion == ST_CLEAN)
        st_verdict_give_up(verdict, st_format("%s is damaged", trace->store.shown));
    st_strings notes = {0};
    st_describe_damage(trace, &notes);
    for (size_t i = 0; i < notes.count; i++)
        st_verdict_note(verdict, notes.items[i]);
    free(notes.items);
}
