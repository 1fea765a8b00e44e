/* What `dump` and `repro` write and print. */
#ifndef ST_REPORT_TENSORS_H
#define ST_REPORT_TENSORS_H

#include "pack/origin.h"
#include "report/report.h"

/* Writes the values of a log's only entry as safetensors, into a file that is open. `capture` may be NULL. */
bool st_write_safetensors(int file, const st_log *values, const st_origin *origin, const st_capture *capture,
                          st_error *error);

/* Any of these may be NULL. */
typedef struct {
    const st_step_rows *steps;
    const st_log *values, *events;
    const st_capture *capture;
    const char *output;
    const char *script; /* of a reproducer */
} st_extract;

void st_report_extract(const st_reporter *reporter, const st_origin *origin, const st_extract *extract);

#endif
