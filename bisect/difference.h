/* Where two runs part, from their records alone. */
#ifndef ST_DIFFERENCE_H
#define ST_DIFFERENCE_H

#include "bisect/outcome.h"
#include "store/cursor.h"

/* The same step of two runs. Closing it says whether all was read. */
typedef struct {
    st_cursor good, bad;
    const st_map *unwritten;
} st_pair;

void st_pair_open(st_pair *runs, st_trace *good, st_trace *bad, int64_t rank);
bool st_pair_next(st_pair *runs, st_error *error);
bool st_pair_close(st_pair *runs);

/* A value that differs, at a point of the bad run. `place.step` is -1 for none. */
typedef struct {
    st_place place;
    uint32_t point;
    uint16_t role;
    char *name, *description;
    st_source source;
} st_parting;

typedef struct {
    st_parting first; /* among what training depends on: model inputs, losses and state tensors */
    int64_t rank;
    size_t count;    /* of those that differ at the same point */
    double distance; /* the largest among them */
    /* Generators, hyperparameters, modes and batches that had parted by then. They may explain it,
     * but alone they prove nothing: a logger may draw random numbers too. */
    ST_ARRAY(st_parting) context;
    char *event;   /* the first event that differs, where both runs have events stored */
    int64_t steps; /* that both finished and that agree */
} st_difference;

/* Free the result even if these fail. */
bool st_difference_find(st_difference *difference, st_trace *good, st_trace *bad, int64_t rank,
                        st_error *error);
void st_difference_free(st_difference *difference);

/* Where the named value last went from equal to different, up to step `last`; or else where it first
 * differed. */
bool st_find_parting(st_place *place, st_trace *good, st_trace *bad, int64_t rank, uint16_t role,
                     const char *name, int64_t last, st_error *error);

/* The same between two ranks of one run, given as positions in its list. */
bool st_find_parting_of_ranks(st_place *place, st_trace *trace, const size_t ranks[2], uint16_t role,
                              const char *name, int64_t last, st_error *error);

bool st_value_is_material(const st_log *log, const st_entry *point, const st_value *value);

/* `unwritten` is a trace's, or NULL. */
bool st_value_starts_unwritten(const st_map *unwritten, const st_log *log, const st_value *value);

/* "lr is 0.03, not 0.003", for JSON objects; otherwise a comparison of sizes. */
char *st_describe_difference(const st_log *good_log, const st_value *good, const st_log *bad_log,
                             const st_value *bad);

#endif
