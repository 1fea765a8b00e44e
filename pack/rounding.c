/* Runs a pack with every operator measured against fp64. */
#include "pack/rounding.h"

#include "bisect/rounding.h"

#include <inttypes.h>
#include <stdlib.h>

/* A CPU lacks some of a GPU's operators, and goes on from their kept results. */
static bool is_cut_short(const st_pack_run *result)
{
    const st_replay *replay = &result->replay;
    bool is_excused = result->was_moved;
    const st_entry *last = NULL;
    ST_EACH_ENTRY (entry, &replay->log) {
        const char *message = st_log_text(&replay->log, entry->error);
        is_excused &= !*message || strstr(message, "NotImplementedError") == message;
        last = st_entry_is_work(entry) ? entry : last;
    }
    return replay->comparison.broken &&
           !(is_excused && last && !(last->flags & (STEPTRACE_FAILED | STEPTRACE_UNFINISHED)));
}

static void judge(st_verdict *verdict, const st_pack *pack, const st_log *run)
{
    st_rounding rounding = {.blames_both = true};
    st_examinee sides[ST_SIDES] = {{.log = &pack->log, .name = "the pack"}, {.log = run, .name = "this run"}};
    st_rounding_judge(&rounding, sides, pack->rank);
    char *scope = st_format("step %" PRId64, pack->step);
    st_rounding_conclude(&rounding, verdict, scope);
    if (verdict->conclusion == ST_CLEAN && rounding.ends_apart)
        st_verdict_give_up(verdict,
                           st_format("no operator is wrong here, but the results are further from the "
                                     "pack's than rounding explains. Make it with --rounding --keep all"));
    if (verdict->conclusion == ST_INCONCLUSIVE && verdict->findings.count)
        st_verdict_note(verdict, st_format("A pack made with --rounding or --keep all can decide it."));
    free(scope);
    st_rounding_free(&rounding);
}

bool st_examine_pack(st_pack_run *result, st_verdict *verdict, const st_pack *pack, const st_runner *runner,
                     st_error *error)
{
    st_replay *replay = &result->replay;
    bool is_due = replay->fidelity == ST_DIVERGED && !is_cut_short(result) && result->differences.count;
    if (!runner->options.rounding && !is_due)
        return true;
    st_runner measuring = *runner;
    measuring.options.rounding = true;
    st_trial trial = {0};
    bool ran = runner->options.rounding || st_tape_run(&trial, &pack->log, &measuring, error);
    if (ran) {
        replay->trials += !runner->options.rounding;
        judge(verdict, pack, runner->options.rounding ? &replay->log : &trial.ranks.items[0].log);
        replay->rounding = verdict;
    }
    if (ran && verdict->conclusion == ST_CLEAN && is_cut_short(result))
        st_verdict_give_up(verdict, st_format("not all of the step ran: %s", replay->comparison.difference));
    if (ran && is_due && verdict->conclusion == ST_CLEAN)
        replay->fidelity = ST_INEXACT;
    st_trial_free(&trial);
    return ran;
}
