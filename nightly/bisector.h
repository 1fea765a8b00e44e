/* git bisect, in a clone of its own that has no files. */
#ifndef ST_BISECTOR_H
#define ST_BISECTOR_H

#include "nightly/git.h"

typedef struct {
    st_path scratch, clone;
    st_strings
        candidates; /* for the first bad commit, newest first; none if the two ends' merge base is bad */
    st_strings tried;
    st_commit next; /* empty once the search is over */
} st_bisector;

/* Close it even if this fails. */
bool st_bisector_open(st_bisector *bisector, const char *root, const st_commit *good, const st_commit *bad,
                      st_error *error);
void st_bisector_close(st_bisector *bisector);

/* `answer` is "good", "bad" or "skip", and is of the next commit. */
bool st_bisector_answer(st_bisector *bisector, const char *answer, st_error *error);

#endif
