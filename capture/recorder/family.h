/* The job's processes on this node: launchers, ranks and their workers. */
#ifndef ST_FAMILY_H
#define ST_FAMILY_H

#include "base/array.h"

#include <stdint.h>
#include <sys/types.h>

typedef struct {
    pid_t id, parent;
    uint64_t born; /* tells it from a later process with the same id */
    bool of_rank;  /* it is a rank, or descends from one */
} st_relative;

typedef struct {
    pid_t command;                 /* steptrace itself, which is not a member */
    ST_ARRAY(st_relative) members; /* parents first; one stays a member when it is orphaned */
} st_family;

/* For a rank, which need not descend from the command. */
void st_family_adopt(st_family *family, pid_t process);

/* Drops those that have ended, and returns how many were added. */
size_t st_family_update(st_family *family);

void st_family_kill(st_family *family);

#endif
