/* Results as text for a terminal, or as one JSON object. Both go to standard output. */
#ifndef ST_REPORT_H
#define ST_REPORT_H

#include "bisect/outcome.h"
#include "store/verify.h"

typedef struct {
    void (*outcome)(const st_trace *trace, const st_outcome *outcome);
    void (*replay)(int64_t step, const st_replay *replay);
    void (*verdict)(const st_verdict *verdict);
    void (*verification)(const char *path, const st_verification *result);
    void (*error)(const char *message); /* besides the message on standard error */
} st_reporter;

extern const st_reporter st_text_reporter, st_json_reporter;

#endif
