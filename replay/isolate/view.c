#include "replay/isolate/view.h"

#include "replay/isolate/later.h"
#include "replay/isolate/moves.h"
#include "replay/isolate/path.h"

enum {
    MAX_LINKS = 40,
    PLAIN_SLOTS = 4096
};

/* Hashes of plain directories: real ones that the job sees under their real names. They spare a lookup
 * all system calls but those for its last component. Each hash includes the epoch at which the lookup
 * began, so removing or renaming any directory, in any process, retires them all. */
static _Atomic uint64_t plain_directories[PLAIN_SLOTS];

static uint64_t plain_key(const char *path, uint64_t epoch)
{
    return hash_bytes(path, strlen(path)) + epoch * 0x9e3779b97f4a7c15;
}

static bool known_plain(uint64_t key)
{
    return atomic_load_explicit(&plain_directories[key % PLAIN_SLOTS], memory_order_relaxed) == key;
}

static bool has_lower(const struct node *node)
{
    return node->layer != LAYER_ABSENT && node->layer != LAYER_UPPER;
}

/* NCCL and CUDA pin their segments, which works only for real shared memory. */
static bool is_job_shared_memory(const char *name)
{
    char claim[PATH_MAX];
    return starts_with(name, "nccl-") || starts_with(name, "cuda.shm.") ||
           (scratch_path(claim, "shared-memory", name) == 0 && path_on_disk(claim));
}

bool is_kernel_path(const char *path)
{
    if (path_below(path, isolation.scratch))
        return false;
    const char *segment = path_below(path, "/dev/shm");
    if (segment)
        return *segment && is_job_shared_memory(segment + 1);
    return path_below(path, "/dev") || path_below(path, "/proc") || path_below(path, "/sys");
}

static void locate_upper(struct node *node)
{
    const char *root = path_below(node->path, isolation.scratch) ? "/" : isolation.upper_root;
    if (path_join(node->upper, root, node->path) != 0)
        node->upper[0] = '\0';
}

/* Sets node->mode from the entry at `path`, or to 0 when there is none. */
static int read_mode(struct node *node, const char *path)
{
    struct stat status;
    node->mode = 0;
    if (libc.fstatat(AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? 0 : -1;
    node->mode = status.st_mode;
    return 0;
}

/* Returns whether the upper layer has the node, and if so describes it. */
static bool found_in_upper(struct node *node)
{
    char text[PATH_MAX];
    if (path_read_link(text, node->upper) == 0) {
        const char *original = path_below(text, MOVED_PREFIX);
        if (original) {
            node->layer = LAYER_LOWER;
            return path_copy(node->lower, original) == 0 && read_mode(node, node->lower) == 0 && node->mode;
        }
    } else if (errno != EINVAL) {
        return false;
    }
    if (read_mode(node, node->upper) != 0 || !node->mode)
        return false;
    bool merged = S_ISDIR(node->mode) && path_join(text, node->upper, NOTE_LOWER) == 0 &&
                  path_read_link(node->lower, text) == 0;
    node->layer = merged ? LAYER_MERGED : LAYER_UPPER;
    return true;
}

static bool was_deleted(const struct node *node)
{
    char note[PATH_MAX];
    if (isolation.counters->deletions == 0 || !node->upper[0] || path_copy(note, node->upper) != 0)
        return false;
    path_pop(note);
    return path_append(note, NOTE_DELETED) == 0 && path_append(note, path_name(node->path)) == 0 &&
           path_on_disk(note);
}

/* Finds the layer of a node whose paths are set. */
static int classify(struct node *node, bool parent_has_lower)
{
    if (is_kernel_path(node->path)) {
        node->layer = LAYER_KERNEL;
        return path_copy(node->lower, node->path) == 0 ? read_mode(node, node->lower) : -1;
    }
    if (found_in_upper(node))
        return 0;
    if (errno == EACCES && !parent_has_lower)
        return -1;
    node->mode = 0;
    if (parent_has_lower && read_mode(node, node->lower) != 0)
        return -1;
    if (node->mode && was_deleted(node))
        node->mode = 0;
    node->layer = node->mode ? LAYER_LOWER : LAYER_ABSENT;
    return 0;
}

struct walk {
    char pending[PATH_MAX]; /* an absolute path, of which `next` onwards is still to be looked up */
    const char *next;
    uint64_t epoch;
    int links;
};

static bool is_later_checkpoint(const struct node *node, bool last)
{
    char directory[PATH_MAX];
    if (node->layer != LAYER_LOWER || !later_are_hidden() || path_copy(directory, node->lower) != 0)
        return false;
    path_pop(directory);
    return later_hides(directory, path_name(node->lower), !last);
}

/* Moves from a directory to its entry `name`. */
static int descend(struct node *node, const char *name, bool last, uint64_t epoch)
{
    bool parent_has_lower = has_lower(node);
    if (path_append(node->path, name) != 0 || (parent_has_lower && path_append(node->lower, name) != 0))
        return -1;
    uint64_t key = plain_key(node->path, epoch);
    if (!last && known_plain(key)) {
        node->layer = LAYER_LOWER;
        node->mode = S_IFDIR;
        return path_copy(node->lower, node->path);
    }
    locate_upper(node);
    if (classify(node, parent_has_lower) != 0)
        return -1;
    if (is_later_checkpoint(node, last)) {
        node->layer = LAYER_ABSENT;
        node->mode = 0;
    }
    if (node->layer == LAYER_ABSENT || strcmp(node_source(node), node->path) != 0)
        node->diverted = true;
    else if (S_ISDIR(node->mode) && (node->layer == LAYER_LOWER || node->layer == LAYER_MERGED))
        atomic_store_explicit(&plain_directories[key % PLAIN_SLOTS], key, memory_order_relaxed);
    return 0;
}

/* Starts at the scratch directory where possible: it stays reachable whatever happens to its parents. */
static void rewind_walk(struct node *node, struct walk *walk)
{
    const char *inside = path_below(walk->pending, isolation.scratch);
    walk->next = inside ? inside : walk->pending;
    node->layer = inside ? LAYER_UPPER : LAYER_MERGED;
    node->mode = S_IFDIR;
    path_copy(node->path, inside ? isolation.scratch : "/");
    path_copy(node->lower, "/");
    path_copy(node->upper, inside ? isolation.scratch : isolation.upper_root);
}

/* Replaces what has been walked so far by the absolute path in `prefix`, which is overwritten. */
static int restart_from(struct node *node, struct walk *walk, char *prefix)
{
    if (path_append(prefix, walk->next) != 0 || path_copy(walk->pending, prefix) != 0)
        return -1;
    rewind_walk(node, walk);
    return 0;
}

/* Links in /proc to pipes, sockets and unlinked files have no path, and only the kernel can follow them. */
static bool is_pathless(const char *target)
{
    static const char unlinked[] = " (deleted)";
    size_t length = strlen(target);
    if (target[0] != '/')
        return strchr(target, ':') != NULL;
    return length >= sizeof unlinked && strcmp(target + length - (sizeof unlinked - 1), unlinked) == 0;
}

/* Returns 1 when the link is left for the kernel to follow. */
static int follow_link(struct node *node, struct walk *walk, enum lookup how)
{
    char target[PATH_MAX];
    if (++walk->links > MAX_LINKS)
        return fail(ELOOP);
    if (path_read_link(target, node_source(node)) != 0)
        return -1;
    if (path_below(node->path, "/proc")) {
        /* The mode of a link in /proc/<pid>/fd says how the descriptor was opened. */
        bool output = how == LOOKUP_OPEN && (node->mode & S_IWUSR) && strstr(node->path, "/fd/");
        if (is_pathless(target) || (output && !*walk->next))
            return *walk->next ? fail(ENOTDIR) : 1;
        int moved = target[0] == '/' ? moves_apply(target) : 0;
        if (moved < 0)
            return -1;
        node->diverted |= moved;
    }
    if (target[0] == '/')
        return restart_from(node, walk, target);
    path_pop(node->path);
    if (path_append(node->path, target) != 0)
        return -1;
    return restart_from(node, walk, node->path);
}

/* Takes the next component. Returns 0 to go on, 1 when the walk has ended, or -1. */
static int advance(struct node *node, struct walk *walk, enum lookup how)
{
    char name[NAME_MAX + 1];
    const char *start = walk->next + strspn(walk->next, "/");
    size_t length = strcspn(start, "/");
    if (length == 0)
        return 1;
    if (length > NAME_MAX)
        return fail(ENAMETOOLONG);
    if (!S_ISDIR(node->mode))
        return fail(node->mode ? ENOTDIR : ENOENT);
    memcpy(name, start, length);
    name[length] = '\0';
    walk->next = start + length;
    bool last = walk->next[strspn(walk->next, "/")] == '\0';
    node->trailing_slash = last && *walk->next;
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) {
        if (length == 2)
            path_pop(node->path);
        /* Walking again also describes a directory that was passed as a plain one. */
        return length == 2 || last ? restart_from(node, walk, node->path) : 0;
    }
    if (descend(node, name, last, walk->epoch) != 0)
        return -1;
    bool follow = !last || how == LOOKUP_FOLLOW || how == LOOKUP_OPEN ||
                  (how == LOOKUP_NOFOLLOW && node->trailing_slash);
    return S_ISLNK(node->mode) && follow ? follow_link(node, walk, how) : 0;
}

static int disk_path_of(char *out, int fd)
{
    char link[FD_PATH_SIZE];
    if (fd == AT_FDCWD && !libc.getcwd(out, PATH_MAX))
        return -1;
    if (fd != AT_FDCWD && path_read_link(out, fd_path(link, fd)) != 0)
        return fail(fcntl(fd, F_GETFD) < 0 ? EBADF : EACCES);
    return out[0] == '/' ? 0 : fail(ENOTDIR);
}

int view_path_of(char *out, int fd)
{
    if (disk_path_of(out, fd) != 0)
        return -1;
    return known_plain(plain_key(out, isolation.counters->epoch)) ? 0 : moves_apply(out);
}

static bool ends_in_dots(const char *path)
{
    size_t end = strlen(path);
    while (end > 0 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] == '.')
        start--;
    return end > start && end - start <= 2 && (start == 0 || path[start - 1] == '/');
}

int view_lookup(struct node *node, int dirfd, const char *path, enum lookup how)
{
    if (!path || !*path)
        return fail(path ? ENOENT : EFAULT);
    int saved = errno;
    struct walk walk;
    walk.epoch = isolation.counters->epoch;
    walk.links = 0;
    walk.pending[0] = '\0';
    int moved = path[0] == '/' ? 0 : view_path_of(walk.pending, dirfd);
    if (moved < 0 || path_append(walk.pending, path) != 0)
        return -1;
    node->diverted = moved;
    node->trailing_slash = false;
    node->trailing_dots = ends_in_dots(path);
    rewind_walk(node, &walk);
    int state = 0;
    while (state == 0)
        state = advance(node, &walk, how);
    if (state < 0)
        return -1;
    if (node->trailing_slash && node->mode && !S_ISDIR(node->mode))
        return fail(ENOTDIR);
    errno = saved;
    return 0;
}

int view_find(struct node *node, int dirfd, const char *path, enum lookup how)
{
    if (view_lookup(node, dirfd, path, how) != 0)
        return -1;
    return node->mode ? 0 : fail(ENOENT);
}

int view_parent(struct node *parent, const struct node *child)
{
    char path[PATH_MAX];
    path_copy(path, child->path);
    path_pop(path);
    return view_find(parent, AT_FDCWD, path, LOOKUP_ENTRY);
}

const char *node_source(const struct node *node)
{
    return has_lower(node) ? node->lower : node->upper;
}

const char *node_attributes(const struct node *node)
{
    char note[PATH_MAX];
    int saved = errno;
    bool changed =
        node->layer == LAYER_MERGED && path_join(note, node->upper, NOTE_CHANGED) == 0 && path_on_disk(note);
    errno = saved;
    return changed ? node->upper : node_source(node);
}

bool names_descriptor(const char *path, int at_flags)
{
    return (at_flags & AT_EMPTY_PATH) && (!path || !*path);
}
