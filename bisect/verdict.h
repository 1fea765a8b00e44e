/* What a bisection concludes. Every string is owned, and NULL where it is not known. */
#ifndef ST_VERDICT_H
#define ST_VERDICT_H

#include "bisect/evidence.h"
#include "replay/replay.h"

typedef struct {
    char *file, *code;
    int line;
} st_source;

typedef struct {
    const char *kind; /* NULL if nothing went wrong */
    int64_t step, rank;
    char *message;
    st_source source;
    char *kernel; /* from the ring: the first unfinished launch, if only one stream has any */
} st_symptom;

/* A finding's rank, besides a number. */
enum {
    ST_UNDECIDED_RANK = -1,
    ST_EXAMINED_RANK = -2, /* until it joins a verdict */
};

typedef struct {
    const char *kind, *phase;
    int64_t step, rank;
    int64_t micro_batch, event, events; /* -1 where they do not apply; events count from 0 in their step */
    char *op, *kernel, *tensor, *module, *counter, *summary;
    st_source source;
    st_strings details;
    st_evidence evidence;
    st_excerpt excerpt; /* read when the verdict is saved */
} st_finding;

typedef enum {
    ST_CLEAN,
    ST_FOUND,
    ST_INCONCLUSIVE
} st_conclusion;

typedef struct st_verdict {
    st_conclusion conclusion;
    char *reason; /* for a verdict other than found */
    char *next;
    st_symptom symptom;
    ST_ARRAY(st_finding) findings; /* likeliest cause first; candidates if the verdict is inconclusive */
    st_strings waits;              /* who waits for whom */
    st_strings differences;        /* of versions, hardware and switches, between the two sides */
    st_strings notes;

    int64_t examined;          /* the rank that the search is looking at */
    int64_t trials, steps_run; /* the latter of the last replay */
    st_fidelity fidelity;      /* the worst of all */
    st_reproduction reproduction;
    char *varying;
    st_strings words; /* holds the kinds and phases of a verdict that was read from a log */
} st_verdict;

st_source st_source_of(const st_log *log, const st_entry *entry);
st_source st_source_copy(const st_source *source);
void st_source_free(st_source *source);
st_symptom st_symptom_copy(const st_symptom *symptom);
void st_symptom_free(st_symptom *symptom);

bool st_is_phase(const char *word);

/* A finding at an entry, which names an operator and a kernel only if the entry is such an event. It takes
 * `summary` over. */
st_finding st_finding_at(const char *kind, const st_log *log, const st_entry *entry, char *summary);
st_finding st_finding_in_step(const char *kind, int64_t step, char *summary);
st_finding st_finding_of_varying(const st_replay *replay);
void st_finding_free(st_finding *finding);

/* Both take their argument over. A note that is already there is dropped. */
void st_verdict_note(st_verdict *verdict, char *note);
void st_verdict_give_up(st_verdict *verdict, char *reason);

void st_verdict_copy_notes(st_verdict *verdict, const st_strings *notes);

/* The likeliest cause that is in a step and on a rank, where -1 stands for any. NULL if there is none. */
const st_finding *st_verdict_finding_in(const st_verdict *verdict, int64_t step, int64_t rank);

void st_verdict_insert(st_verdict *verdict, size_t position, st_finding finding);
void st_verdict_free(st_verdict *verdict);

/* "aten.mul at train.py:28" */
char *st_describe_event(const st_log *log, const st_entry *entry);

#endif
