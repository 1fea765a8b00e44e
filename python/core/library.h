/* libsteptrace, which is the one that the command names. */
#ifndef ST_CORE_LIBRARY_H
#define ST_CORE_LIBRARY_H

#include "python/core/core.h"

#include "steptrace.h"

#define ST_CALLS(X) X(add) X(await_snapshot) X(begin) X(commit) X(progress) X(start) X(step) X(wanted)
#define ST_POINTER(name) __typeof__(steptrace_##name) *(name);
extern struct st_library {
    ST_CALLS(ST_POINTER)
} st_library;

/* The library may wait, and may call back into Python from a thread that holds its lock. */
#define ST_WITHOUT_GIL(statement) \
    do { \
        PyThreadState *thread = PyEval_SaveThread(); \
        statement; \
        PyEval_RestoreThread(thread); \
    } while (0)

#endif
