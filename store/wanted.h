/* The file by which `snapshot` asks a run's recorders for a step. A recorder removes it if a rank has passed
 * that step without one. */
#ifndef ST_WANTED_H
#define ST_WANTED_H

#include "store/file.h"

/* 0 if no step is wanted. */
int64_t st_wanted_read(const st_store *store);
bool st_wanted_write(const st_store *store, int64_t step, st_error *error);

/* Does nothing if another step is wanted by now. */
void st_wanted_remove(const st_store *store, int64_t step);

#endif
