/* The parts of results as text, for each subcommand's file in this folder. Colour appears on a terminal only.
 */
#ifndef ST_REPORT_TEXT_H
#define ST_REPORT_TEXT_H

#include "base/text.h"
#include "report/report.h"

/* "float16[2, 3]" */
st_short st_show_type(const st_log *log, const st_value *value);

/* For an element or a quoted attribute of XML or HTML. Control characters must have been spelled out. */
void st_print_markup_text(FILE *to, const char *text);

void st_print_lines(FILE *to, const st_strings *notes);
void st_print_indented(FILE *to, const st_strings *lines);

/* "LABEL step 20, rank 3: the message's first line", then the source. */
void st_print_symptom(FILE *to, const char *label, const st_symptom *symptom);

/* "TITLE: step 14, rank 3, event 212 of 1904 (non_finite)", then the rest, indented. */
void st_print_finding(FILE *to, const char *title, const st_finding *finding);

/* `varying` describes an event, or is NULL. */
void st_print_fidelity(FILE *to, st_fidelity fidelity, const char *varying);

/* What `replay` and `bisect` print. */
void st_print_replay(FILE *to, int64_t step, const st_replay *replay);
void st_print_verdict(FILE *to, const st_verdict *verdict);

#endif
