#include "capture/library/spool.h"

#include "base/bounds.h"
#include "base/files.h"
#include "base/frame.h"
#include "base/layout.h"
#include "base/steps.h"
#include "capture/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const int new_file = O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC;

bool st_spool_claim(st_spool *spool, const char *trace, int64_t rank)
{
    if (rank >= ST_MOST_RANKS) {
        errno = EOVERFLOW;
        return false;
    }
    spool->rank = rank;
    snprintf(spool->writer, sizeof spool->writer, "%s", getenv(ST_ENV_RUN));
    st_path path;
    for (spool->attempt = st_environment_count("TORCHELASTIC_RESTART_COUNT", 0);; spool->attempt++) {
        if (!st_path_set(path, "%s/" ST_ATTEMPT_DIRECTORY, trace, spool->attempt) ||
            (mkdir(path, 0700) != 0 && errno != EEXIST) ||
            !st_path_set(path, "%s/" ST_RANK_DIRECTORY, trace, spool->attempt, rank))
            return false;
        if (mkdir(path, 0700) == 0)
            break;
        if (errno != EEXIST)
            return false;
    }
    spool->directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (spool->directory < 0)
        return false;
    flock(spool->directory, LOCK_SH | LOCK_NB);
    return st_spool_start_file(spool, 0);
}

bool st_spool_open_single(st_spool *spool, const char *path)
{
    spool->file = open(path, new_file, 0600);
    return spool->file >= 0;
}

static bool write_label(st_spool *spool, const char *name)
{
    st_path text;
    st_path_set(text, "%s/" ST_RANK_DIRECTORY "/%s", spool->writer, spool->attempt, spool->rank, name);
    st_log label = {0};
    st_log_intern(&label, text);
    bool written = st_spool_append(spool, &label);
    st_log_free(&label);
    return written;
}

bool st_spool_start_file(st_spool *spool, int64_t step)
{
    st_path name;
    st_path_set(name, ST_SEGMENT_FILE, spool->sequence, step, "spool");
    int file = openat(spool->directory, name, new_file, 0600);
    if (file < 0)
        return false;
    if (spool->file >= 0)
        close(spool->file);
    spool->file = file;
    spool->sequence++;
    spool->size = 0;
    spool->opened_at = st_steady_time();
    st_map_free(&spool->stored);
    return write_label(spool, name);
}

bool st_within_file_limit(uint64_t size)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur)
        return true;
    errno = EFBIG;
    return false;
}

bool st_spool_append(st_spool *spool, const st_log *log)
{
    size_t size = st_frame_size(log);
    if (!st_within_file_limit(spool->size + size) || !st_frame_write(spool->file, log))
        return false;
    spool->size += size;
    spool->total_size += size;
    for (size_t i = 0; i < log->blobs.count; i++)
        st_map_set(&spool->stored, log->blobs.items[i].digest.low, 0);
    return true;
}

bool st_spool_holds(const st_spool *spool, st_digest digest)
{
    return st_map_get(&spool->stored, digest.low) != ST_NONE;
}

void st_spool_close(st_spool *spool)
{
    if (spool->file >= 0)
        close(spool->file);
    if (spool->directory >= 0)
        close(spool->directory);
    spool->file = spool->directory = -1;
}
