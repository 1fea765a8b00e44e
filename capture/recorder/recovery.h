/* Finishing the work of a recorder that has died. */
#ifndef ST_RECOVERY_H
#define ST_RECOVERY_H

#include "store/file.h"

/* Marks the gaps, turns the spools into HDF5, and removes what was half written. Readers do not need it, so
 * it may fail or be cut short anywhere. */
void st_recover(st_store *store);

#endif
