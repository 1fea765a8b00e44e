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

enum {
    LARGE_SPOOL = 12 << 20
};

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
        qsort(numbers->items, numbers->count, sizeof number, st_compare_numbers);
    return true;
}

bool st_numbers_contain(const st_numbers *numbers, int64_t number)
{
    for (size_t i = 0; i < numbers->count; i++)
        if (numbers->items[i] == number)
            return true;
    return false;
}

static void spell_segment(st_path name, st_segment segment)
{
    if (segment.kept == ST_KEPT_ALL)
        st_path_set(name, ST_SEGMENT_FILE, segment.sequence, segment.first_step,
                    segment.is_spool ? "spool" : "h5");
    else
        st_path_set(name, ST_REDUCED_FILE, segment.kept == ST_KEPT_DIGESTS ? "digests" : "dropped",
                    segment.sequence, segment.sequence + segment.absorbed, segment.first_step);
}

static bool is_count(int64_t number)
{
    return number >= 0 && number < ST_MOST_STEPS;
}

bool st_parse_segment(const char *name, st_segment *segment)
{
    *segment = (st_segment){.is_spool = strstr(name, ".spool") != NULL};
    int64_t last = 0;
    if (sscanf(name, "records-%18" SCNd64 "-step-%18" SCNd64, &segment->sequence, &segment->first_step) == 2)
        last = segment->sequence;
    else if (sscanf(name, "%*7[a-z]-%18" SCNd64 "-%18" SCNd64 "-step-%18" SCNd64, &segment->sequence, &last,
                    &segment->first_step) == 3)
        segment->kept = strncmp(name, "digests", strlen("digests")) == 0 ? ST_KEPT_DIGESTS : ST_KEPT_NOTHING;
    else
        return false;
    segment->absorbed = last - segment->sequence;
    st_path spelled;
    spell_segment(spelled, *segment);
    return is_count(segment->sequence) && is_count(segment->absorbed) && is_count(segment->first_step) &&
           strcmp(spelled, name) == 0;
}

static int compare_segments(const void *first, const void *second)
{
    const st_segment *a = first;
    const st_segment *b = second;
    int order = st_compare_numbers(&a->sequence, &b->sequence);
    order = order ? order : st_compare_numbers(&b->absorbed, &a->absorbed);
    order = order ? order : (int)b->kept - (int)a->kept;
    return order ? order : a->is_spool - b->is_spool;
}

/* For a moment, or after a kill, a segment exists in two forms. The later one counts. */
static void sort_segments(st_rank *rank)
{
    st_segment *segments = rank->segments.items;
    if (rank->segments.count == 0)
        return;
    qsort(segments, rank->segments.count, sizeof *segments, compare_segments);
    size_t kept = 1;
    for (size_t i = 1; i < rank->segments.count; i++)
        if (segments[i].sequence > segments[kept - 1].sequence + segments[kept - 1].absorbed)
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
        qsort(rank->snapshots.items, rank->snapshots.count, sizeof step, st_compare_numbers);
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

bool st_rank_file_replace(const st_store *store, const st_rank *rank, const char *file, const st_log *log,
                          st_error *error)
{
    st_path name;
    st_rank_file_name(name, rank, file);
    st_file_remove(store, name);
    return st_file_write(store, name, log, NULL, true, error);
}

void st_segment_name(st_path name, const st_rank *rank, st_segment segment)
{
    st_path file;
    spell_segment(file, segment);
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

// NOLINTBEGIN(misc-no-recursion): the next segment is read as if it had none after it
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

static bool read_segment(st_store *store, const st_rank *rank, st_segment segment, st_log *log,
                         st_error *error)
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

static bool has_given_way(const st_store *store, const st_rank *rank, st_segment segment)
{
    st_rank now = {.attempt = rank->attempt, .number = rank->number, .node = rank->node};
    bool replaced = false;
    st_rank_list(store, &now, &(st_error){0});
    for (const st_segment *each = now.segments.items; each < now.segments.items + now.segments.count; each++)
        replaced |= each->sequence <= segment.sequence &&
                    segment.sequence <= each->sequence + each->absorbed &&
                    (each->kept > segment.kept || each->absorbed > segment.absorbed);
    st_rank_free(&now);
    for (size_t i = 0; replaced && i < rank->segments.count; i++)
        if (rank->segments.items[i].sequence == segment.sequence)
            rank->segments.items[i].kept = ST_KEPT_NOTHING;
    return replaced;
}

bool st_segment_read(st_store *store, const st_rank *rank, st_segment segment, st_log *log, st_error *error)
{
    st_error cause = {0};
    if (segment.kept == ST_KEPT_NOTHING || read_segment(store, rank, segment, log, &cause))
        return true;
    if (!has_given_way(store, rank, segment)) {
        *error = cause;
        return false;
    }
    st_log_free(log);
    return true;
}

// NOLINTEND(misc-no-recursion)

bool st_dropped_read(st_store *store, const st_rank *rank, st_segment segment, st_log *log, st_error *error)
{
    st_path name;
    st_segment_name(name, rank, segment);
    return segment.kept != ST_KEPT_NOTHING || !st_store_has(store, name) ||
           st_file_read(store, name, log, error);
}

int64_t st_rank_first_lacking(const st_rank *rank, int64_t first, int64_t last, st_kept least)
{
    const st_segment *all = rank->segments.items;
    for (size_t i = 0; i + 1 < rank->segments.count && all[i].first_step <= last; i++)
        if (all[i].kept > least && (all[i + 1].first_step > first || all[i].first_step >= first))
            return all[i].first_step > first ? all[i].first_step : first;
    return -1;
}

bool st_snapshot_read(st_store *store, const st_rank *rank, int64_t step, st_log *log, st_error *error)
{
    st_path name;
    st_snapshot_name(name, rank, step);
    return st_file_read(store, name, log, error) &&
           (log->entries.count == 1 ||
            st_fail_damaged(error, "%s/%s is damaged: it is not one snapshot", store->shown, name));
}

/* A large spool's blobs go from file to file, so that the recorder never holds them. */
static bool finish_large(const st_store *store, const char *spool, const char *name, st_error *error)
{
    st_path path;
    st_log log = {0};
    st_source_file source = {.file = -1};
    if (st_path_set(path, "%s/%s", store->root, spool))
        source.file = open(path, O_RDONLY | O_CLOEXEC);
    if (source.file < 0)
        return st_fail(error, "cannot read %s/%s: %s", store->shown, spool, strerror(errno));
    bool finished = st_frames_locate(source.file, "spool", &log, error);
    for (size_t i = 0; i < log.blobs.count; i++)
        log.blobs.items[i].file = 0;
    finished = finished && st_file_write_from(store, name, &log, &source, true, error);
    st_log_free(&log);
    close(source.file);
    return finished;
}

bool st_segment_finish(st_store *store, const st_rank *rank, st_segment segment, st_error *error)
{
    st_path name;
    st_path spool;
    st_segment_name(spool, rank, segment);
    st_segment_name(name, rank, (st_segment){.sequence = segment.sequence, .first_step = segment.first_step});
    st_log log = {0};
    bool finished = st_file_size(store, spool) > LARGE_SPOOL
                        ? finish_large(store, spool, name, error)
                        : read_segment(store, rank, segment, &log, error) &&
                              st_file_write(store, name, &log, log.bytes.items, true, error);
    st_log_free(&log);
    if (finished)
        st_file_remove(store, spool);
    return finished;
}

bool st_segment_follows_on(const st_store *store, const st_rank *rank, size_t index, st_error *error)
{
    const st_segment *segment = &rank->segments.items[index];
    int64_t expected = index ? segment[-1].sequence + segment[-1].absorbed + 1 : 0;
    if (segment->sequence == expected)
        return true;
    st_path directory;
    st_rank_file_name(directory, rank, "");
    return st_fail_damaged(error,
                           "%s/%srecords-%06" PRId64 "-* is missing, with records before step %" PRId64,
                           store->shown, directory, expected, segment->first_step);
}
