/* Finding the first event that splits the repeats of a step into their passes and their failures.
 *
 * Varying is not enough. An event splits them if it is the same throughout one group and never that in the
 * other, or if the sizes of its results lie apart. Only a few numbers of each event of each repeat are held.
 */
#ifndef ST_FLAKY_SPLIT_H
#define ST_FLAKY_SPLIT_H

#include "bisect/verdict.h"

typedef struct {
    ST_ARRAY(struct st_known_event) events; /* of all repeats and ranks, each once */
    st_map index;
    st_log names;
    ST_ARRAY(struct st_repeat) repeats;
    size_t ranks;
} st_sightings;

/* Adds the next repeat. A zeroed st_sightings is empty. */
void st_sightings_add(st_sightings *sightings, const st_replay *replay, int64_t step);
void st_sightings_free(st_sightings *sightings);

/* Repeats, by their positions. */
typedef struct {
    ST_ARRAY(size_t) passes, failures;
    int64_t failed_at; /* the time at which the first failure failed */
    const st_symptom *symptom;
} st_groups;

typedef struct {
    size_t rank, entry; /* positions in the first failure's replay */
    const char *kind;
    char *summary; /* the caller's to free */
    double chance; /* that some event splits groups of these sizes that were drawn by lot */
} st_split;

/* False if no event splits the groups. Neither may be empty. */
bool st_find_split(const st_sightings *sightings, const st_groups *groups, st_split *split);

#endif
