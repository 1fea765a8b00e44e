/* The seal: a line of text in a file's HDF5 user block, with a digest of all that follows it except
 * the blobs, which have digests of their own. So no byte of a trace can change unnoticed, and a
 * damaged file is caught before HDF5 parses its tables. */
#ifndef ST_SEAL_H
#define ST_SEAL_H

#include "base/error.h"

#include <stdint.h>

enum {
    ST_SEAL_SIZE = 512
};

/* Where the blobs lie in the file. */
typedef struct {
    uint64_t offset, size;
} st_extent;

bool st_seal_write(int file, st_extent blobs);

/* Reads the seal without checking the file against it. */
bool st_seal_peek(int file, st_extent *blobs);

/* The message continues "FILE is damaged: ". */
bool st_seal_check(int file, st_extent *blobs, st_error *error);

#endif
