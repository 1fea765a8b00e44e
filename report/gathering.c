#include "report/gathering.h"

#include "replay/alone.h"
#include "report/json.h"
#include "report/text.h"

#include <inttypes.h>
#include <stdlib.h>

static void print_json(int64_t step, const st_gathering *result, const char *next)
{
    ST_JSON_PRINT(
        {"step", st_json_count(step)}, {"ranks", st_json_integers(result->ranks.items, result->ranks.count)},
        {"collectives", st_json_count(result->collectives)}, {"bytes", st_json_count((int64_t)result->bytes)},
        {"replay", result->replay.trials ? st_json_replay(step, &result->replay, false) : NULL},
        {"next", st_json_text(next)});
}

static void print_text(int64_t step, const st_gathering *result, const char *next)
{
    st_short ranks = st_show_ranks(result->ranks.items, result->ranks.count);
    if (result->replay.trials)
        st_print_replay(stdout, step, &result->replay);
    if (!next)
        st_line(stdout, "Nothing was gathered, since these are not the recorded step's payloads.");
    else if (!result->replay.trials)
        st_line(stdout, "Step %" PRId64 " was gathered before, for %s.", step, ranks.text);
    else
        st_line(stdout, "Gathered for %s: %" PRId64 " collectives, with %.3g MB of payloads.", ranks.text,
                result->collectives, (double)result->bytes / 1e6);
    if (next)
        st_line(stdout, "Next: %s", next);
}

void st_report_gathering(const st_reporter *reporter, const st_trace *trace, int64_t step,
                         const st_gathering *result)
{
    char *next =
        result->ranks.count ? st_command_for_step("replay", trace, step, result->ranks.items[0]) : NULL;
    (reporter == &st_json_reporter ? print_json : print_text)(step, result, next);
    free(next);
}
