/* Makes room in the upper layer for a change, so that libc's own function can then be called there. */
#ifndef STEPTRACE_REPLAY_ISOLATE_CHANGE_H
#define STEPTRACE_REPLAY_ISOLATE_CHANGE_H

#include "replay/isolate/view.h"

/* These take the overlay's lock when they need it. Each returns the path on disk to act on, which lies
 * inside `node`, or NULL with errno set. They keep errno on success. */

/* For opening with `flags`, for reading or writing. */
const char *prepare_open(struct node *node, int dirfd, const char *path, int flags);

/* For making an entry that must not exist yet. */
const char *prepare_create(struct node *node, int dirfd, const char *path);

/* For changing the attributes of an entry, or linking to it. */
const char *prepare_change(struct node *node, int dirfd, const char *path, enum lookup how);

/* The caller of these holds the lock, and looked `node` up while holding it. */

/* Gives a lower node an upper entry, with or without a file's contents. Leaves other nodes as they are. */
int copy_up(struct node *node, bool contents);

/* Checks that the job may add or remove `child`, and gives its directory an upper entry. */
int prepare_parent(struct node *parent, const struct node *child);

/* Makes an empty file, unless there is one. */
int make_note(const char *path);

#endif
