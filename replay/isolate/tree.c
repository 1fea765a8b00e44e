#include "replay/isolate/tree.h"

#include "replay/isolate/change.h"
#include "replay/isolate/listing.h"
#include "replay/isolate/moves.h"
#include "replay/isolate/path.h"

static int reject_entry(const struct dirent64 *entry, void *context)
{
    (void)context;
    return strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ? 0 : fail(ENOTEMPTY);
}

static int check_empty(const struct node *directory)
{
    return listing_each(directory, reject_entry, NULL);
}

/* Hides the real entry, if any, that has the node's name. This comes before the upper entry goes, so that
 * the real one never shows through. */
static int hide_lower(const struct node *parent, const struct node *node)
{
    char path[PATH_MAX];
    const char *name = path_name(node->path);
    if (parent->layer != LAYER_MERGED || path_join(path, parent->lower, name) != 0 || !path_on_disk(path))
        return 0;
    if (path_join(path, parent->upper, NOTE_DELETED) != 0 || path_append(path, name) != 0)
        return -1;
    isolation.counters->deletions++;
    /* Python's import system relies on a directory's time to notice a change. */
    libc.utimensat(AT_FDCWD, parent->upper, NULL, 0);
    return make_note(path);
}

/* An empty merged directory still holds its notes, so it is moved out of sight instead. */
static int discard_merged(const struct node *node)
{
    char staged[PATH_MAX];
    if (staging_path(staged) != 0)
        return -1;
    libc.fchmodat(AT_FDCWD, node->upper, S_IRWXU, 0);
    return libc.renameat2(AT_FDCWD, node->upper, AT_FDCWD, staged, 0);
}

static int remove_upper(const struct node *node)
{
    if (node->layer == LAYER_MERGED)
        return discard_merged(node);
    if (node->layer == LAYER_LOWER && !path_on_disk(node->upper))
        return 0;
    return libc.unlinkat(AT_FDCWD, node->upper, S_ISDIR(node->mode) ? AT_REMOVEDIR : 0);
}

static int remove_locked(int dirfd, const char *path, int flags)
{
    struct node node;
    struct node parent;
    if (view_find(&node, dirfd, path, LOOKUP_ENTRY) != 0)
        return -1;
    if (node.layer == LAYER_KERNEL)
        return libc.unlinkat(AT_FDCWD, node.lower, flags);
    bool directory = S_ISDIR(node.mode);
    if (directory != ((flags & AT_REMOVEDIR) != 0))
        return fail(directory ? EISDIR : ENOTDIR);
    if (node.trailing_dots)
        return fail(EINVAL);
    if (directory && check_empty(&node) != 0)
        return -1;
    if (prepare_parent(&parent, &node) != 0 || hide_lower(&parent, &node) != 0)
        return -1;
    int result = remove_upper(&node);
    if (directory)
        isolation.counters->epoch++;
    return result;
}

int tree_remove(int dirfd, const char *path, int flags)
{
    struct overlay_lock lock;
    int saved = errno;
    if (overlay_lock(&lock) != 0)
        return -1;
    int result = remove_locked(dirfd, path, flags);
    overlay_unlock(&lock);
    if (result == 0)
        errno = saved;
    return result;
}

/* Gives a node an upper entry that can be renamed in its stead, and hides the real one. */
static int lift(struct node *node)
{
    struct node parent;
    char target[PATH_MAX];
    if (prepare_parent(&parent, node) != 0)
        return -1;
    if (S_ISDIR(node->mode)) {
        if (copy_up(node, false) != 0)
            return -1;
    } else if (node->layer == LAYER_LOWER && !path_on_disk(node->upper)) {
        if (path_join(target, MOVED_PREFIX, node->lower) != 0 ||
            libc.symlinkat(target, AT_FDCWD, node->upper) != 0)
            return -1;
    }
    return hide_lower(&parent, node);
}

static int prepare_destination(const struct node *node)
{
    struct node parent;
    return prepare_parent(&parent, node);
}

static int check_rename(const struct node *from, const struct node *to, unsigned flags)
{
    if (from->trailing_dots || to->trailing_dots)
        return fail(EBUSY);
    if ((flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE)) || path_below(to->path, from->path))
        return fail(EINVAL);
    if (flags & RENAME_EXCHANGE) {
        if (path_below(from->path, to->path))
            return fail(EINVAL);
        return to->mode ? 0 : fail(ENOENT);
    }
    if (!to->mode)
        return to->trailing_slash && !S_ISDIR(from->mode) ? fail(ENOTDIR) : 0;
    if (S_ISDIR(from->mode) != S_ISDIR(to->mode))
        return fail(S_ISDIR(to->mode) ? EISDIR : ENOTDIR);
    return S_ISDIR(to->mode) ? check_empty(to) : 0;
}

static int exchange(struct node *first, struct node *second)
{
    static const char aside[] = "/" NOTES;
    if (lift(first) != 0 || lift(second) != 0 ||
        libc.renameat2(AT_FDCWD, first->upper, AT_FDCWD, second->upper, RENAME_EXCHANGE) != 0)
        return -1;
    if (moves_add(first->path, aside) != 0 || moves_add(second->path, first->path) != 0)
        return -1;
    return moves_add(aside, second->path);
}

static int replace(struct node *from, struct node *to)
{
    if (prepare_destination(to) != 0 || lift(from) != 0)
        return -1;
    if (to->layer == LAYER_MERGED && (lift(to) != 0 || discard_merged(to) != 0))
        return -1;
    if (libc.renameat2(AT_FDCWD, from->upper, AT_FDCWD, to->upper, 0) != 0)
        return -1;
    /* Descriptors of the job's own files follow them without help. */
    return from->layer == LAYER_UPPER && !S_ISDIR(from->mode) ? 0 : moves_add(from->path, to->path);
}

static int rename_nodes(struct node *from, struct node *to, unsigned flags)
{
    if (from->layer == LAYER_KERNEL || to->layer == LAYER_KERNEL)
        return from->layer == to->layer ? libc.renameat2(AT_FDCWD, from->lower, AT_FDCWD, to->lower, flags)
                                        : fail(EXDEV);
    if (to->mode && (flags & RENAME_NOREPLACE))
        return fail(EEXIST);
    if (strcmp(from->path, to->path) == 0)
        return 0;
    if (check_rename(from, to, flags) != 0)
        return -1;
    int result = flags & RENAME_EXCHANGE ? exchange(from, to) : replace(from, to);
    if (S_ISDIR(from->mode) || S_ISDIR(to->mode))
        isolation.counters->epoch++;
    return result;
}

int tree_rename(int from_dirfd, const char *from_path, int to_dirfd, const char *to_path, unsigned flags)
{
    struct overlay_lock lock;
    struct node from;
    struct node to;
    int saved = errno;
    if (overlay_lock(&lock) != 0)
        return -1;
    int result = -1;
    if (view_find(&from, from_dirfd, from_path, LOOKUP_ENTRY) == 0 &&
        view_lookup(&to, to_dirfd, to_path, LOOKUP_ENTRY) == 0)
        result = rename_nodes(&from, &to, flags);
    overlay_unlock(&lock);
    if (result == 0)
        errno = saved;
    return result;
}
