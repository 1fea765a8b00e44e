/* Functions that list directories, and the working directory. */

#include "replay/isolate/later.h"
#include "replay/isolate/listing.h"
#include "replay/isolate/path.h"

#define STREAM_TAG UINT64_MAX

/* Stands in for libc's DIR where the job sees other entries. libc's begins with a descriptor, which is
 * never negative, so the tag tells the two apart without a table or a lock. */
struct stream {
    uint64_t tag;
    int fd;
    char *entries; /* struct dirent records, end to end */
    size_t size;
    size_t capacity;
    size_t position;
};

static struct stream *as_stream(DIR *directory)
{
    uint64_t tag = 0;
    if (isolating() && directory)
        memcpy(&tag, directory, sizeof tag);
    return tag == STREAM_TAG ? (struct stream *)directory : NULL;
}

static void free_stream(struct stream *stream)
{
    free(stream->entries);
    free(stream);
}

static int add_entry(const struct dirent64 *entry, void *context)
{
    struct stream *stream = context;
    /* Callers may copy a whole struct dirent from the last record. */
    if (stream->capacity - stream->size < entry->d_reclen + sizeof *entry) {
        size_t capacity = 2 * stream->capacity + 4096;
        char *entries = realloc(stream->entries, capacity);
        if (!entries)
            return -1;
        stream->entries = entries;
        stream->capacity = capacity;
    }
    struct dirent64 *copy = memcpy(stream->entries + stream->size, entry, entry->d_reclen);
    stream->size += entry->d_reclen;
    copy->d_off = (off64_t)stream->size;
    return 0;
}

static int find_directory(struct node *node, int fd)
{
    return view_find(node, fd, ".", LOOKUP_FOLLOW);
}

static DIR *open_stream(const struct node *node, int fd)
{
    if (node->layer == LAYER_KERNEL || (node->layer == LAYER_LOWER && !later_are_hidden()))
        return libc.fdopendir(fd);
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    stream->tag = STREAM_TAG;
    stream->fd = fd;
    int saved = errno;
    if (listing_each(node, add_entry, stream) != 0) {
        free_stream(stream);
        return NULL;
    }
    errno = saved;
    return (DIR *)stream;
}

EXPORT DIR *fdopendir(int fd)
{
    struct node node;
    if (!isolating())
        return libc.fdopendir(fd);
    return find_directory(&node, fd) == 0 ? open_stream(&node, fd) : NULL;
}

EXPORT DIR *opendir(const char *path)
{
    struct node node;
    bool active = isolating();
    if (active && view_find(&node, AT_FDCWD, path, LOOKUP_FOLLOW) != 0)
        return NULL;
    int fd = libc.openat(AT_FDCWD, active ? node_source(&node) : path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    DIR *directory = active ? open_stream(&node, fd) : libc.fdopendir(fd);
    if (!directory)
        close_keeping_errno(fd);
    return directory;
}

EXPORT struct dirent *readdir(DIR *directory)
{
    struct stream *stream = as_stream(directory);
    if (!stream)
        return libc.readdir(directory);
    if (stream->position >= stream->size)
        return NULL;
    struct dirent *entry = (struct dirent *)(stream->entries + stream->position);
    stream->position += entry->d_reclen;
    return entry;
}
ALIAS(readdir64, readdir);

/* Exported by alias alone, because libc's header deprecates the name. */
static int read_entry_into(DIR *directory, struct dirent *out, struct dirent **result)
{
    int saved = errno;
    errno = 0;
    const struct dirent *entry = readdir(directory);
    int error = entry ? 0 : errno;
    errno = saved;
    *result = entry ? memcpy(out, entry, offsetof(struct dirent, d_name) + strlen(entry->d_name) + 1) : NULL;
    return error;
}
ALIAS(readdir_r, read_entry_into);
ALIAS(readdir64_r, read_entry_into);

EXPORT int closedir(DIR *directory)
{
    struct stream *stream = as_stream(directory);
    if (!stream)
        return libc.closedir(directory);
    int fd = stream->fd;
    free_stream(stream);
    return close(fd);
}

EXPORT int dirfd(DIR *directory)
{
    struct stream *stream = as_stream(directory);
    return stream ? stream->fd : libc.dirfd(directory);
}

EXPORT void rewinddir(DIR *directory)
{
    struct node node;
    struct stream *stream = as_stream(directory);
    if (!stream) {
        libc.rewinddir(directory);
        return;
    }
    int saved = errno;
    stream->position = stream->size = 0;
    if (find_directory(&node, stream->fd) == 0)
        listing_each(&node, add_entry, stream);
    errno = saved;
}

EXPORT long telldir(DIR *directory)
{
    struct stream *stream = as_stream(directory);
    return stream ? (long)stream->position : libc.telldir(directory);
}

EXPORT void seekdir(DIR *directory, long position)
{
    struct stream *stream = as_stream(directory);
    if (stream)
        stream->position = (size_t)position;
    else
        libc.seekdir(directory, position);
}

typedef int entry_filter(const struct dirent *);
typedef int entry_order(const struct dirent **, const struct dirent **);

static int collect(struct stream *stream, struct dirent ***list, entry_filter *keep)
{
    int count = 0;
    struct dirent **entries = calloc(stream->size / offsetof(struct dirent, d_name) + 1, sizeof(void *));
    if (!entries)
        return -1;
    for (size_t at = 0; at < stream->size;) {
        const struct dirent *entry = (const struct dirent *)(stream->entries + at);
        at += entry->d_reclen;
        if (keep && !keep(entry))
            continue;
        void *copy = malloc(entry->d_reclen);
        if (!copy) {
            while (count > 0)
                free(entries[--count]);
            free(entries);
            return -1;
        }
        entries[count++] = memcpy(copy, entry, entry->d_reclen);
    }
    *list = entries;
    return count;
}

static int compare_entries(const void *left, const void *right, void *order)
{
    return (*(entry_order **)order)((const struct dirent **)left, (const struct dirent **)right);
}

EXPORT int scandirat(int fd, const char *path, struct dirent ***list, entry_filter *keep, entry_order *order)
{
    struct node node;
    struct stream stream = {0};
    if (!isolating())
        return libc.scandirat(fd, path, list, keep, order);
    int count = -1;
    if (view_find(&node, fd, path, LOOKUP_FOLLOW) == 0 && listing_each(&node, add_entry, &stream) == 0)
        count = collect(&stream, list, keep);
    free(stream.entries);
    if (count > 0 && order)
        qsort_r(*list, (size_t)count, sizeof(void *), compare_entries, &order);
    return count;
}
ALIAS(scandirat64, scandirat);

EXPORT int scandir(const char *path, struct dirent ***list, entry_filter *keep, entry_order *order)
{
    return scandirat(AT_FDCWD, path, list, keep, order);
}
ALIAS(scandir64, scandir);

static void *glob_open(const char *path)
{
    return opendir(path);
}

static struct dirent *glob_read(void *directory)
{
    return readdir(directory);
}

static void glob_close(void *directory)
{
    closedir(directory);
}

EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *matches)
{
    if (isolating() && !(flags & GLOB_ALTDIRFUNC)) {
        flags |= GLOB_ALTDIRFUNC;
        matches->gl_opendir = glob_open;
        matches->gl_readdir = glob_read;
        matches->gl_closedir = glob_close;
        matches->gl_stat = stat;
        matches->gl_lstat = lstat;
    }
    return libc.glob(pattern, flags, on_error, matches);
}
ALIAS(glob64, glob);

EXPORT int chdir(const char *path)
{
    struct node node;
    if (!isolating())
        return libc.chdir(path);
    return view_find(&node, AT_FDCWD, path, LOOKUP_FOLLOW) == 0 ? libc.chdir(node_source(&node)) : -1;
}

EXPORT char *getcwd(char *buffer, size_t size)
{
    char path[PATH_MAX];
    if (!isolating() || view_path_of(path, AT_FDCWD) <= 0)
        return libc.getcwd(buffer, size);
    size_t needed = strlen(path) + 1;
    if (!buffer && size == 0)
        size = needed;
    if (size < needed) {
        errno = size ? ERANGE : EINVAL;
        return NULL;
    }
    if (!buffer)
        buffer = malloc(size);
    return buffer ? memcpy(buffer, path, needed) : NULL;
}

EXPORT char *__getcwd_chk(char *buffer, size_t size, size_t capacity)
{
    return getcwd(buffer, size < capacity ? size : capacity);
}

EXPORT char *get_current_dir_name(void)
{
    char path[PATH_MAX];
    if (isolating() && view_path_of(path, AT_FDCWD) > 0)
        return strdup(path);
    return libc.get_current_dir_name();
}
