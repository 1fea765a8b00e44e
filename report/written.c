#include "report/written.h"

#include "base/text.h"
#include "report/json.h"

void st_print_written_report(const st_written_report *report, bool as_json)
{
    const st_verdict *verdict = &report->saved->verdict;
    const char *next = !report->saved->exists && verdict->symptom.kind ? verdict->next : NULL;
    if (as_json) {
        ST_JSON_PRINT({"report", st_json_text(report->path)}, {"format", st_json_text(report->format)},
                      {"steps", st_json_text(report->steps)},
                      {"bisected", json_object_new_boolean(report->saved->exists)},
                      {"next", st_json_text(next)});
        return;
    }
    if (report->steps && strcmp(report->steps, "all") != 0)
        st_line(stdout, "Wrote %s, with steps %s.", report->path, report->steps);
    else
        st_line(stdout, "Wrote %s.", report->path);
    if (next)
        st_line(stdout, "It shows the symptom alone, since no verdict is stored. Next: %s, and report again",
                next);
}
