/* The HDF5 side of a log: its datasets and their types. Private to store/. */
#ifndef ST_SCHEMA_H
#define ST_SCHEMA_H

#include "base/log.h"

#include <hdf5.h>

enum {
    ST_FORMAT_VERSION = 1,
    ST_OLDEST_READER = 1
};

typedef struct {
    hid_t entry, value, blob;
    hid_t access; /* the file access properties for every trace file */
} st_schema;

/* Also sets HDF5 up, on the first call. */
const st_schema *st_schema_get(void);

#endif
