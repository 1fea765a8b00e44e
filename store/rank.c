#include "store/rank.h"

#include "base/bounds.h"
#include "base/frame.h"
#include "base/layout.h"
#include "base/value.h"
#include "store/marks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int compare_numbers(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static bool parse_numbered(const char *name, const char *format, int64_t *number)
{
    st_path spelled;
    *number = strtoll(name + strcspn(name, "0123456789"), NULL, 10);
    return st_path_set(spelled, format, *number) && strcmp(spelled, name) == 0;
}

bool st_list_numbered(const char *directory, const char *format, st_numbers *numbers)
{
    DIR *listing = opendir(directory);
    if (!listing)
        return false;
    int64_t number;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (parse_numbered(entry->d_name, format, &number))
            ST_ADD(*numbers, number);
    closedir(listing);
    if (numbers->count)
        qsort(numbers->items, numbers->count, sizeof number, compare_numbers);
    return true;
}

bool st_numbers_contain(const st_numbers *numbers, int64_t number)
{
    for (size_t i = 0; i < numbers->count; i++)
        if (numbers->items[i] == number)
            return true;
    return false;
}

static const char *extension(st_segment segment)
{
    return segment.is_spool ? "spool" : "h5";
}

bool st_parse_segment(const char *name, st_segment *segment)
{
    st_path spelled;
    segment->is_spool = strstr(name, ".spool") != NULL;
    return sscanf(name, "records-%" SCNd64 "-step-%" SCNd64, &segment->sequence, &segment->first_step) == 2 &&
           segment->sequence >= 0 && segment->sequence < ST_MOST_STEPS && segment->first_step >= 0 &&
           segment->first_step < ST_MOST_STEPS &&
           st_path_set(spelled, ST_SEGMENT_FILE, segment->sequence, segment->first_step,
                       extension(*segment)) &&
           strcmp(spelled, name) == 0;
}

static int compare_segments(const void *first, const void *second)
{
    const st_segment *a = first;
    const st_segment *b = second;
    int order = compare_numbers(&a->sequence, &b->sequence);
    return order ? order : a->is_spool - b->is_spool;
}

/* For a moment, or after a kill, a segment exists in both forms. */
static void sort_segments(st_rank *rank)
{
    st_segment *segments = rank->segments.items;
    if (rank->segments.count == 0)
        return;
    qsort(segments, rank->segments.count, sizeof *segments, compare_segments);
    size_t kept = 1;
    for (size_t i = 1; i < rank->segments.count; i++)
        if (segments[i].sequence != segments[kept - 1].sequence)
            segments[kept++] = segments[i];
    rank->segments.count = kept;
}

bool st_rank_list(const st_store *store, st_rank *rank, st_error *error)
{
    st_path name;
    st_path directory;
    st_rank_file_name(name, rank, "");
    st_path_set(directory, "%s/%s", store->root, name);
    DIR *listing = opendir(directory);
    if (!listing)
        return st_fail(error, "cannot list %s: %s", directory, strerror(errno));
    rank->segments.count = rank->snapshots.count = 0;
    st_segment segment;
    int64_t step;
    for (struct dirent *entry; (entry = readdir(listing));) {
        if (st_parse_segment(entry->d_name, &segment))
            ST_ADD(rank->segments, segment);
        else if (parse_numbered(entry->d_name, ST_SNAPSHOT_FILE, &step))
            ST_ADD(rank->snapshots, step);
    }
    closedir(listing);
    sort_segments(rank);
    if (rank->snapshots.count)
        qsort(rank->snapshots.items, rank->snapshots.count, sizeof step, compare_numbers);
    return true;
}

void st_rank_free(st_rank *rank)
{
    free(rank->segments.items);
    free(rank->snapshots.items);
    *rank = (st_rank){0};
}

void st_rank_file_name(st_path name, const st_rank *rank, const char *file)
{
    st_path_set(name, "%s%s" ST_RANK_DIRECTORY "/%s", rank->node ? rank->node : "", rank->node ? "/" : "",
                rank->attempt, rank->number, file);
}

void st_segment_name(st_path name, const st_rank *rank, st_segment segment)
{
    st_path file;
    st_path_set(file, ST_SEGMENT_FILE, segment.sequence, segment.first_step, extension(segment));
    st_rank_file_name(name, rank, file);
}

void st_snapshot_name(st_path name, const st_rank *rank, int64_t step)
{
    st_path file;
    st_path_set(file, ST_SNAPSHOT_FILE, step);
    st_rank_file_name(name, rank, file);
}

bool st_rank_file_read(st_store *store, const st_rank *rank, const char *file, st_log *log, st_error *error)
{
    st_path name;
    st_rank_file_name(name, rank, file);
    if (!st_store_has(store, name))
        return true;
    st_error cause = {0};
    if (st_file_read(store, name, log, &cause))
        return true;
    st_log_free(log);
    if (!st_store_has(store, name)) /* the recorder removes what is out of date */
        return true;
    *error = cause;
    return false;
}

bool st_launches_read(st_store *store, const st_rank *rank, st_log *log, st_error *error)
{
    return st_rank_file_read(store, rank, ST_LAUNCHES_FILE, log, error);
}

/* A kill cuts only a rank's last spool. An earlier one reaches the next, unless the recording stopped. */
static bool reaches_next(st_store *store, const st_rank *rank, st_segment segment, const st_log *log)
{
    const st_segment *next = NULL;
    for (size_t i = 0; i < rank->segments.count; i++)
        next = rank->segments.items[i].sequence == segment.sequence + 1 ? &rank->segments.items[i] : next;
    const st_entry *last = log->entries.count ? &log->entries.items[log->entries.count - 1] : NULL;
    if (!next || (last && last->step + (last->kind == STEPTRACE_UPDATE) >= next->first_step))
        return true;
    st_log following = {0};
    st_rank alone = {.attempt = rank->attempt, .number = rank->number, .node = rank->node};
    bool has_stopped = st_segment_read(store, &alone, *next, &following, &(st_error){0}) &&
                       (following.entries.count == 0 || following.entries.items[0].kind == STEPTRACE_GAP);
    st_log_free(&following);
    return has_stopped;
}

static bool read_spool(st_store *store, const st_rank *rank, st_segment segment, int file, st_log *log,
                       st_error *error)
{
    st_path name;
    st_path label;
    st_segment_name(name, rank, segment);
    st_path_set(label, "%s%s%s", rank->node ? "" : st_store_writer(store), rank->node ? "" : "/", name);
    return st_frames_check_label(file, label, error) && st_frames_read(file, 0, log, error) &&
           (st_blobs_check(log, error) || st_fail(error, "stored bytes do not match their digest")) &&
           (reaches_next(store, rank, segment, log) || st_fail(error, "it is cut short"));
}

bool st_segment_read(st_store *store, const st_rank *rank, st_segment segment, st_log *log, st_error *error)
{
    st_path name;
    st_path path;
    st_segment_name(name, rank, segment);
    if (segment.is_spool && st_path_set(path, "%s/%s", store->root, name)) {
        int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (file >= 0) {
            bool read = read_spool(store, rank, segment, file, log, error);
            close(file);
            st_spool_add_marked_gap(store, rank, segment, log);
            return read || st_fail_damaged(error, "%s/%s is damaged: %s", store->shown, name, error->text);
        }
        if (errno != ENOENT)
            return st_fail(error, "cannot read %s/%s: %s", store->shown, name, strerror(errno));
        segment.is_spool = false; /* the recorder finished it since it was listed */
        st_segment_name(name, rank, segment);
    }
    return st_file_read(store, name, log, error);
}

bool st_snapshot_read(st_store *store, const st_rank *rank, int64_t step, st_log *log, st_error *error)
{
    st_path name;
    st_snapshot_name(name, rank, step);
    return st_file_read(store, name, log, error) &&
           (log->entries.count == 1 ||
            st_fail_damaged(error, "%s/%s is damaged: it is not one snapshot", store->shown, name));
}

bool st_segment_finish(st_store *store, const st_rank *rank, st_segment segment, st_error *error)
{
    st_path name;
    st_path spool;
    st_segment_name(name, rank, segment);
    st_path_set(spool, "%s/%s", store->root, name);
    st_segment_name(name, rank, (st_segment){segment.sequence, segment.first_step, false});
    st_log log = {0};
    bool finished = st_segment_read(store, rank, segment, &log, error) &&
                    st_file_write(store, name, &log, log.bytes.items, true, error);
    st_log_free(&log);
    if (finished)
        unlink(spool);
    return finished;
}

bool st_segment_follows_on(const st_store *store, const st_rank *rank, size_t index, st_error *error)
{
    const st_segment *segment = &rank->segments.items[index];
    int64_t expected = index ? segment[-1].sequence + 1 : 0;
    if (segment->sequence == expected)
        return true;
    st_path directory;
    st_rank_file_name(directory, rank, "");
    return st_fail_damaged(error,
                           "%s/%srecords-%06" PRId64 "-* is missing, with records before step %" PRId64,
                           store->shown, directory, expected, segment->first_step);
}
