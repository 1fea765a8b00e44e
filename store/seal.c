#include "store/seal.h"

#include "base/array.h"
#include "base/bounds.h"
#include "base/digest.h"
#include "base/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SEAL_START "steptrace seal: blobs at %" PRIu64 " size %" PRIu64

static bool make_seal(int file, st_extent blobs, char *seal)
{
    struct stat status;
    if (fstat(file, &status) != 0)
        return false;
    uint64_t size = (uint64_t)status.st_size;
    if (blobs.offset < ST_SEAL_SIZE || blobs.offset > size || blobs.size > size - blobs.offset) {
        errno = ENODATA;
        return false;
    }
    size_t before = blobs.offset - ST_SEAL_SIZE;
    size_t after = size - blobs.offset - blobs.size;
    if (before + after > ST_MOST_TABLE_BYTES) {
        errno = EOVERFLOW;
        return false;
    }
    char *rest = malloc(before + after + 1);
    st_need(rest != NULL);
    bool read = st_read_at(file, rest, before, ST_SEAL_SIZE) &&
                st_read_at(file, rest + before, after, blobs.offset + blobs.size);
    if (read) {
        st_digest digest = st_digest_bytes(rest, before + after);
        memset(seal, 0, ST_SEAL_SIZE);
        snprintf(seal, ST_SEAL_SIZE, SEAL_START " digest %016" PRIx64 "%016" PRIx64 "\n", blobs.offset,
                 blobs.size, digest.high, digest.low);
    }
    free(rest);
    return read;
}

bool st_seal_write(int file, st_extent blobs)
{
    char seal[ST_SEAL_SIZE];
    return make_seal(file, blobs, seal) && pwrite(file, seal, sizeof seal, 0) == sizeof seal;
}

static bool read_seal(int file, st_extent *blobs, char *seal)
{
    seal[ST_SEAL_SIZE] = '\0';
    return st_read_at(file, seal, ST_SEAL_SIZE, 0) &&
           sscanf(seal, SEAL_START, &blobs->offset, &blobs->size) == 2;
}

bool st_seal_peek(int file, st_extent *blobs)
{
    char seal[ST_SEAL_SIZE + 1];
    return read_seal(file, blobs, seal);
}

bool st_seal_check(int file, st_extent *blobs, st_error *error)
{
    char found[ST_SEAL_SIZE + 1];
    char expected[ST_SEAL_SIZE];
    if (!read_seal(file, blobs, found))
        return st_fail(error, "it does not start as a steptrace file does");
    if (blobs->size == 0) /* the digest would fit any offset */
        blobs->offset = ST_SEAL_SIZE;
    if (make_seal(file, *blobs, expected))
        return memcmp(found, expected, ST_SEAL_SIZE) == 0 || st_fail(error, "it does not match its checksum");
    if (errno == EOVERFLOW)
        return st_fail(error, "its tables are past the limit of %" PRIu64 " bytes", ST_MOST_TABLE_BYTES);
    return st_fail(error, "%s", errno == ENODATA ? "it is cut short" : strerror(errno));
}
