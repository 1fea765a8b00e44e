#include "report/fix.h"

#include "report/json.h"
#include "report/text.h"

#include <inttypes.h>

static void print_coverage(const st_fix *fix)
{
    if (fix->first == fix->last)
        printf("Covered: step %" PRId64, fix->last);
    else
        printf("Covered: steps %" PRId64 " to %" PRId64, fix->first, fix->last);
    if (fix->restored >= 0)
        printf(", from the recorded weights of step %" PRId64, fix->restored);
    else
        printf(", from the job's own start");
    printf(", with %s batches, variables and hyperparameters.\n",
           fix->recorded_data ? "the recorded" : "its own");
}

static void print_text(const st_fix *fix)
{
    static const char *const headlines[] = {"The failure is gone.", "The failure is still there.",
                                            "The job now fails in another way."};
    if (fix->fate == ST_UNTOLD)
        st_line(stdout, "Inconclusive: %s.", fix->reason);
    else
        puts(headlines[fix->fate]);
    if (fix->before.kind)
        st_print_symptom(stdout, "The recording failed at", &fix->before);
    if (fix->after.kind)
        st_print_symptom(stdout, "This run failed at", &fix->after);
    if (fix->difference.kind)
        st_print_finding(stdout, "First difference", &fix->difference);
    else
        puts("No value differs from the recording, as far as both ran.");
    print_coverage(fix);
    st_print_lines(stdout, &fix->notes);
    if (fix->next)
        st_line(stdout, "Next: %s", fix->next);
}

static void print_json(const st_fix *fix)
{
    static const char *const fates[] = {"gone", "still_there", "replaced", "inconclusive"};
    ST_JSON_PRINT({"failure", st_json_text(fates[fix->fate])}, {"reason", st_json_text(fix->reason)},
                  {"before", st_json_symptom(&fix->before)}, {"after", st_json_symptom(&fix->after)},
                  {"difference", fix->difference.kind ? st_json_finding(&fix->difference) : NULL},
                  {"first_step", st_json_count(fix->first)}, {"last_step", st_json_count(fix->last)},
                  {"restored_at", st_json_count(fix->restored)},
                  {"recorded_data", json_object_new_boolean(fix->recorded_data)},
                  {"replays", st_json_count(fix->trials)}, {"notes", st_json_texts(&fix->notes)},
                  {"next", st_json_text(fix->next)});
}

void st_report_fix(const st_reporter *reporter, const st_fix *fix)
{
    (reporter == &st_json_reporter ? print_json : print_text)(fix);
}
