/* The job's view of the file system, and how a path is looked up in it.
 *
 * The real files are the lower layer. The upper layer is a tree in the scratch directory, where the job's
 * version of /a/b is <upper_root>/a/b; a path inside the scratch directory is its own upper entry. An upper
 * entry always wins, and takes one of these forms:
 *
 *   - anything the job made or changed, as an ordinary file, link or directory;
 *   - a symbolic link to MOVED_PREFIX + <real path>: a real file that was renamed, and not copied;
 *   - a directory with a NOTES subdirectory: it is merged with a real directory.
 *
 * Notes live inside the directory that they describe, so one rename on disk moves a whole tree. */
#ifndef STEPTRACE_REPLAY_ISOLATE_VIEW_H
#define STEPTRACE_REPLAY_ISOLATE_VIEW_H

#include "replay/isolate/state.h"

#define NOTES ".steptrace-overlay"
#define NOTE_LOWER NOTES "/lower"     /* link to the real directory */
#define NOTE_DELETED NOTES "/deleted" /* has an entry for each real entry that is gone */
#define NOTE_CHANGED NOTES "/changed" /* exists once the job has changed the directory's attributes */
#define MOVED_PREFIX "/" NOTES "/moved"

enum layer {
    LAYER_ABSENT, /* does not exist, but its directory does */
    LAYER_KERNEL, /* in /proc, /sys or /dev, and passed through; may not exist */
    LAYER_LOWER,  /* a real entry, perhaps under a new name */
    LAYER_UPPER,  /* exists only in the scratch directory */
    LAYER_MERGED, /* a directory in both layers */
};

enum lookup {
    LOOKUP_FOLLOW,   /* follows a final symbolic link, as stat does */
    LOOKUP_NOFOLLOW, /* as lstat does: follows it only before a trailing slash */
    LOOKUP_ENTRY,    /* as unlink does: never follows it */
    LOOKUP_OPEN,     /* follows it, except that /dev/stdout and the like stay the streams that they are */
};

struct node {
    enum layer layer;
    mode_t mode;          /* 0 when nothing is there */
    bool diverted;        /* the kernel would not find this entry by the path that the job gave */
    bool trailing_slash;  /* the job's path ended in "/" */
    bool trailing_dots;   /* the job's path ended in "." or ".." */
    char path[PATH_MAX];  /* absolute and free of links, in the job's view */
    char lower[PATH_MAX]; /* the real entry, for the kernel, lower and merged layers */
    char upper[PATH_MAX]; /* where the upper entry is or would be; empty if that is too long */
};

/* Looks `path` up relative to `dirfd`. A missing last component is not an error. Keeps errno on success. */
int view_lookup(struct node *node, int dirfd, const char *path, enum lookup how);

/* The same, but fails with ENOENT when nothing is there. */
int view_find(struct node *node, int dirfd, const char *path, enum lookup how);

int view_parent(struct node *parent, const struct node *child);

/* Where a node is read from. A merged directory is opened as the real one, so that a descriptor and an
 * inode number mean the same before and after the job first writes there. */
const char *node_source(const struct node *node);

/* Where a node's mode, owner and extended attributes are read from. */
const char *node_attributes(const struct node *node);

/* Writes the path in the job's view of what `fd`, or AT_FDCWD, refers to. Returns 1 when the path on disk is
 * another, 0 when it is the same, or -1. */
int view_path_of(char *out, int fd);

/* Whether the absolute, link-free `path` is passed through to the kernel. */
bool is_kernel_path(const char *path);

static inline enum lookup lookup_for(int at_flags)
{
    return at_flags & AT_SYMLINK_NOFOLLOW ? LOOKUP_NOFOLLOW : LOOKUP_FOLLOW;
}

/* Whether an *at call means the descriptor itself. */
bool names_descriptor(const char *path, int at_flags);

#endif
