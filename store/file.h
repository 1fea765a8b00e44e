/* One immutable HDF5 file of a trace, which holds one log. */
#ifndef ST_FILE_H
#define ST_FILE_H

#include "base/files.h"
#include "base/ledger.h"
#include "base/log.h"

enum {
    ST_RUN_ID_SIZE = 33,
    ST_NODE_NAME_SIZE = 64
};

/* A trace's directory. Each file carries the run's identifier and its own name, so one that was
 * swapped or renamed is noticed. */
typedef struct {
    st_path root;                 /* absolute */
    const char *shown;            /* as the user typed it */
    char run[ST_RUN_ID_SIZE];     /* if empty, reading a file sets it */
    char node[ST_NODE_NAME_SIZE]; /* if the root is one node's directory of a trace, its name */
    st_ledger *ledger;            /* pays for what is written, or NULL */
} st_store;

/* A name that no other `record` has, not even one of the same run on the same machine. */
static inline const char *st_store_writer(const st_store *store)
{
    return store->node[0] ? store->node : store->run;
}

/* The path of a file in the whole trace's directory, which nodes see alike if they share a disk. */
void st_store_shared_path(st_path path, const st_store *store, const char *name);

/* The path of one of the store's files in the whole trace. */
void st_store_full_name(st_path full, const st_store *store, const char *name);

bool st_store_has(const st_store *store, const char *name);

/* The file appears whole or not at all, and never replaces another. Blobs without a file are taken
 * from `bytes`; the others must name a file in the same directory and a place among its blobs. */
bool st_file_write(const st_store *store, const char *name, const st_log *log, const char *bytes,
                   bool durable, st_error *error);

/* Where blobs without a file are, when they are not in memory. */
typedef struct {
    int file;
    uint64_t streamed; /* bytes that are in the new file already, as the blobs marked ST_BLOB_STREAMED */
    st_path stream;    /* its name in the store so far */
} st_source_file;

enum {
    ST_BLOB_STREAMED = 1,   /* in a blob's `reserved`, in memory alone */
    ST_FILE_OVERHEAD = 8192 /* the most that HDF5 adds to a log */
};

/* This takes the stream over, even if it fails. */
bool st_file_write_from(const st_store *store, const char *name, const st_log *log, st_source_file *source,
                        bool durable, st_error *error);

/* What a stream begins as. False with errno set. */
bool st_file_create_empty(const char *path);

/* Lets a rank write `size` more bytes, from ST_STREAM_OFFSET on. Abandon the stream if this fails. */
bool st_stream_extend(const st_store *store, st_source_file *source, uint64_t size, st_error *error);
void st_stream_abandon(const st_store *store, st_source_file *source);

/* As the ledger counts: the most that a log's file takes, what a file takes (0 if there is none), and a
 * stream. */
uint64_t st_file_bound(const st_log *log, uint64_t streamed);
uint64_t st_file_size(const st_store *store, const char *name);
uint64_t st_stream_charge(uint64_t streamed);

void st_file_remove(const st_store *store, const char *name);

/* Fills an empty log. Blobs are left on disk, and name their file by its absolute path. */
bool st_file_read(st_store *store, const char *name, st_log *log, st_error *error);

/* A file that stands alone, anywhere and under any name. It carries `kind` in place of a name. */
#define ST_PACK_NAME "pack"
bool st_lone_file_write(const char *path, const char *run, const char *kind, const st_log *log,
                        st_error *error);
bool st_lone_file_read(const char *path, const char *kind, st_log *log, st_error *error);

#endif
