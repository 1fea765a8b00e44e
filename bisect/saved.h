/* Verdicts that outlive their command, so that `report` and `pack` need run nothing. */
#ifndef ST_SAVED_H
#define ST_SAVED_H

#include "bisect/verdict.h"

/* The kind of a verdict's entries. Their `name` says which part each is. */
enum {
    ST_VERDICT_ENTRY = 65
};

/* Appends entries of that kind alone, in step 0 and with their bytes in memory, so any log can carry them.
 * The findings' evidence is left out. */
void st_verdict_to_log(st_log *log, const st_verdict *verdict);

/* Fills a zeroed verdict, which does not refer to the log. False if the log holds none. */
bool st_verdict_from_log(st_verdict *verdict, const st_log *log);

/* Stores a verdict in the trace's open attempt in place of any before it, with the evidence of its first
 * finding and the source around each. `good` is the other run of two, or NULL. If the trace cannot be
 * written, the verdict gets a note. */
void st_verdict_save(st_verdict *verdict, st_trace *trace, st_trace *good);

typedef struct {
    bool exists;
    bool is_early; /* the job was still running then, or the trace has gained ranks since */
    int64_t time;
    st_verdict verdict;
    char *good_name, *good_run; /* of two runs: the other's path as it was typed, and its identifier */
    st_log good;                /* its likeness: see curves.h */
} st_saved;

/* The open attempt's newest verdict. Having none is no failure. Free the result even if this fails. */
bool st_verdict_load(st_saved *saved, st_trace *trace, st_error *error);
void st_saved_free(st_saved *saved);

#endif
