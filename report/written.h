/* What `report` prints once its file is written. */
#ifndef ST_WRITTEN_H
#define ST_WRITTEN_H

#include "bisect/saved.h"

typedef struct {
    const char *path, *format;
    const char *steps; /* that a timeline holds, or NULL for a page */
    const st_saved *saved;
} st_written_report;

void st_print_written_report(const st_written_report *report, bool as_json);

#endif
