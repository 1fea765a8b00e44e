#include "store/gathered.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define TOP "gathered"
#define DIRECTORY TOP "/attempt-%" PRId64 "-step-%" PRId64
#define SEVERAL (ST_NONE - 1)

typedef struct {
    st_trace *trace;
    st_path directory;
    st_log known;   /* only blobs: those in the directory, as another of its files would refer to them */
    st_map readers; /* for each digest, the rank that needs it, or SEVERAL */
    uint64_t size;
} writer;

void st_gathered_name(st_path name, const st_trace *trace, int64_t step, int64_t rank)
{
    st_path_set(name, DIRECTORY "/rank-%" PRId64 ".h5", trace->attempt, step, rank);
}

bool st_gathered_read(st_trace *trace, int64_t step, int64_t rank, st_log *log, st_error *error)
{
    st_path name;
    st_gathered_name(name, trace, step, rank);
    return !st_store_has(&trace->store, name) || st_file_read(&trace->store, name, log, error);
}

static void list_files(const st_store *store, const char *directory, st_strings *names)
{
    char root[2 * PATH_MAX];
    char *end = root;
    for (const char *at = store->root; *at; *end++ = *at++)
        if (strchr("*?[\\", *at))
            *end++ = '\\';
    char *pattern = st_format("%.*s/%s/*.h5", (int)(end - root), root, directory);
    glob_t files = {0};
    glob(pattern, 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++)
        if (fnmatch("@(rank|shared)-+([0-9]).h5", basename(files.gl_pathv[i]), FNM_EXTMATCH) == 0)
            ST_ADD(*names, st_format("%s", files.gl_pathv[i] + strlen(store->root) + 1));
    globfree(&files);
    free(pattern);
}

void st_gathered_list(const st_trace *trace, st_strings *names)
{
    list_files(&trace->store, TOP "/attempt-*", names);
}

static bool make_writable(const char *path)
{
    return (mkdir(path, 0700) == 0 || errno == EEXIST) && access(path, W_OK) == 0;
}

bool st_gathered_begin(const st_trace *trace, int64_t step, st_error *error)
{
    st_path path;
    return (st_path_set(path, "%s/" TOP, trace->store.root) && make_writable(path) &&
            st_path_set(path, "%s/" DIRECTORY, trace->store.root, trace->attempt, step) &&
            make_writable(path)) ||
           st_fail(error,
                   "cannot add to %s: %s. Next: copy the trace to where you can write, and gather there",
                   trace->store.shown, strerror(errno));
}

void st_gathered_end(const st_trace *trace, int64_t step)
{
    st_path path;
    if (st_path_set(path, "%s/" DIRECTORY, trace->store.root, trace->attempt, step) && rmdir(path) == 0 &&
        st_path_set(path, "%s/" TOP, trace->store.root))
        rmdir(path);
}

/* A file's own blobs lie end to end. */
static bool learn(writer *self, const char *name, st_error *error)
{
    st_log log = {0};
    bool read = st_file_read(&self->trace->store, name, &log, error);
    uint64_t offset = 0;
    for (const st_blob *blob = log.blobs.items; blob < log.blobs.items + log.blobs.count; blob++) {
        if (strcmp(basename(st_log_text(&log, blob->file)), basename(name)) != 0)
            continue;
        st_string file = st_log_intern(&self->known, basename(name));
        st_log_add_blob(&self->known, (st_blob){blob->digest, blob->size, offset, file, 0});
        offset += blob->size;
    }
    st_log_free(&log);
    return read;
}

static bool is_payload(const st_value *value)
{
    return value->role == STEPTRACE_WRITE && value->flags & STEPTRACE_STORE;
}

static void note_readers(writer *self, const st_receipt *receipt)
{
    const st_log *log = &receipt->log;
    for (const st_value *value = log->values.items; value < log->values.items + log->values.count; value++) {
        size_t before = st_map_get(&self->readers, value->summary.digest.low);
        size_t reader =
            before == ST_NONE || before == (size_t)receipt->rank ? (size_t)receipt->rank : SEVERAL;
        if (is_payload(value))
            st_need(st_map_set(&self->readers, value->summary.digest.low, reader));
    }
}

static bool write_file(writer *self, const char *name, const st_log *log, const char *bytes, st_error *error)
{
    for (size_t i = 0; i < log->blobs.count; i++)
        self->size += log->blobs.items[i].file ? 0 : log->blobs.items[i].size;
    return st_file_write(&self->trace->store, name, log, bytes, true, error);
}

/* What the rank kept for others. */
static bool write_shared(writer *self, const st_receipt *receipt, st_error *error)
{
    st_log log = {0};
    for (size_t i = 0; i < receipt->kept.blobs.count; i++) {
        st_blob blob = receipt->kept.blobs.items[i];
        size_t reader = st_map_get(&self->readers, blob.digest.low);
        if (reader != ST_NONE && reader != (size_t)receipt->rank && !st_log_blob(&self->known, blob.digest))
            st_log_add_blob(&log, blob);
    }
    st_path name;
    for (int64_t number = 0; log.blobs.count; number++)
        if (!st_path_set(name, "%s/shared-%" PRId64 ".h5", self->directory, number) ||
            !st_store_has(&self->trace->store, name))
            break;
    bool written = log.blobs.count == 0 ||
                   (write_file(self, name, &log, receipt->bytes, error) && learn(self, name, error));
    st_log_free(&log);
    return written;
}

static bool write_own(writer *self, int64_t step, st_receipt *receipt, st_error *error)
{
    st_log *log = &receipt->log;
    for (const st_value *value = log->values.items; value < log->values.items + log->values.count; value++) {
        const st_blob *known = st_log_blob(&self->known, value->summary.digest);
        const st_blob *found = known ? known : st_log_blob(&receipt->kept, value->summary.digest);
        if (!is_payload(value))
            continue;
        if (!found)
            return st_fail(error,
                           "no rank kept one of the tensors that rank %" PRId64
                           " received. Next: gather again "
                           "with --rank %" PRId64,
                           receipt->rank, receipt->rank);
        st_blob blob = *found;
        blob.file = known ? st_log_intern(log, st_log_text(&self->known, known->file)) : 0;
        st_log_add_blob(log, blob);
    }
    st_path name;
    st_gathered_name(name, self->trace, step, receipt->rank);
    return write_file(self, name, log, receipt->bytes, error);
}

bool st_gathered_write(st_trace *trace, int64_t step, st_receipt *receipts, size_t count, uint64_t *size,
                       st_error *error)
{
    writer self = {.trace = trace};
    st_path_set(self.directory, DIRECTORY, trace->attempt, step);
    st_strings names = {0};
    list_files(&trace->store, self.directory, &names);
    bool written = true;
    for (size_t i = 0; written && i < names.count; i++)
        written = learn(&self, names.items[i], error);
    for (size_t i = 0; i < count; i++)
        note_readers(&self, &receipts[i]);
    for (size_t i = 0; written && i < count; i++)
        written = write_shared(&self, &receipts[i], error);
    for (size_t i = 0; written && i < count; i++)
        written = receipts[i].log.entries.count == 0 || write_own(&self, step, &receipts[i], error);
    *size += self.size;
    st_strings_free(&names);
    st_map_free(&self.readers);
    st_log_free(&self.known);
    return written;
}
