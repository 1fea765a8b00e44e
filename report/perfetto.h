/* The report as a timeline, in the JSON trace format that Perfetto opens. */
#ifndef ST_PERFETTO_H
#define ST_PERFETTO_H

#include "report/story.h"

#include <stdio.h>

/* `steps` is as st_steps_contain takes it. */
bool st_perfetto_write(FILE *to, const st_story *story, const char *steps, st_error *error);

/* "all", or for a long run the steps around the focus and the symptom. The caller frees them. */
char *st_perfetto_usual_steps(const st_story *story);

#endif
