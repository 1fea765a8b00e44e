/* What one `record` leaves in a trace besides its ranks. A run of one machine keeps it in the trace's own
 * directory. In any other run each `record` has a directory of its own, so no two ever write the same path.
 */
#ifndef ST_NODE_H
#define ST_NODE_H

#include "store/rank.h"

typedef struct {
    char *name; /* of its directory, or NULL for the trace's own */
    st_log run, end, stall;
    st_strings damage; /* why any of those is empty though it was written */
    bool running;
} st_node;

typedef ST_ARRAY(st_rank) st_ranks;

/* Makes the directories above a path, as far as it can. */
void st_make_parents(const char *path);

bool st_is_node_name(const char *name);

/* Adds the names of the nodes' directories, in order, and returns how many other entries there are. */
size_t st_list_nodes(const char *directory, st_strings *names);

/* The path in the trace of one of the node's files. */
void st_node_file_name(st_path path, const st_node *node, const char *file);

/* Reads the files of the node whose name is set, and does without a damaged end or stall. Free it even if
 * this fails. */
bool st_node_read(st_store *store, st_node *node, st_error *error);
void st_node_free(st_node *node);

/* Whether its end lists a file, which is named from the node's directory. */
bool st_node_lists(const st_node *node, const char *file);

/* Adds the ranks that have files, ordered by their directories. They borrow the node's name. Removes the
 * half-written files that killed writers left there. */
bool st_node_list_ranks(const st_store *store, const st_node *node, st_ranks *ranks, st_error *error);
void st_ranks_free(st_ranks *ranks);

/* Whether a writer holds a directory of the trace. One on another machine may not be seen. */
bool st_is_in_use(const st_store *store, const char *name);

#endif
