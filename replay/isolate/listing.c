#include "replay/isolate/listing.h"

#include "replay/isolate/later.h"
#include "replay/isolate/path.h"

/* A descriptor is -1 where the directory has no such part. */
struct merge {
    int lower;
    int upper;
    int deleted;
    const char *real; /* the lower part's path */
    listing_visitor *visit;
    void *context;
};

static bool has_entry(int directory, const char *name, struct stat *status)
{
    return directory >= 0 && libc.fstatat(directory, name, status, AT_SYMLINK_NOFOLLOW) == 0;
}

/* A link in the upper layer may stand for a moved file, so the caller is left to ask stat. */
static unsigned char upper_type(unsigned char type)
{
    return type == DT_LNK ? DT_UNKNOWN : type;
}

static int visit_lower(struct dirent64 *entry, const struct merge *merge)
{
    struct stat status;
    if (has_entry(merge->deleted, entry->d_name, &status) && !S_ISDIR(status.st_mode))
        return 0;
    if (has_entry(merge->upper, entry->d_name, &status)) {
        entry->d_type = upper_type(IFTODT(status.st_mode));
        if (S_ISREG(status.st_mode))
            entry->d_ino = status.st_ino;
    } else if (later_hides(merge->real, entry->d_name, false)) {
        return 0;
    }
    return merge->visit(entry, merge->context);
}

static int visit_upper(struct dirent64 *entry, const struct merge *merge)
{
    struct stat status;
    if (strcmp(entry->d_name, NOTES) == 0)
        return 0;
    bool deleted = has_entry(merge->deleted, entry->d_name, &status) && !S_ISDIR(status.st_mode);
    if (!deleted && has_entry(merge->lower, entry->d_name, &status))
        return 0;
    entry->d_type = upper_type(entry->d_type);
    return merge->visit(entry, merge->context);
}

static int read_layer(int fd, int (*each)(struct dirent64 *, const struct merge *), const struct merge *merge)
{
    _Alignas(struct dirent64) char buffer[4096];
    ssize_t size = 0;
    while (fd >= 0 && (size = getdents64(fd, buffer, sizeof buffer)) > 0) {
        for (ssize_t at = 0; at < size;) {
            struct dirent64 *entry = (struct dirent64 *)(buffer + at);
            at += entry->d_reclen;
            int result = each(entry, merge);
            if (result != 0)
                return result;
        }
    }
    return (int)size;
}

static bool open_part(int *fd, int parent, const char *path)
{
    *fd = libc.openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *fd >= 0;
}

int listing_each(const struct node *directory, listing_visitor *visit, void *context)
{
    struct merge merge = {.lower = -1,
                          .upper = -1,
                          .deleted = -1,
                          .real = directory->lower,
                          .visit = visit,
                          .context = context};
    bool opened = directory->layer == LAYER_UPPER ? open_part(&merge.upper, AT_FDCWD, directory->upper)
                                                  : open_part(&merge.lower, AT_FDCWD, directory->lower);
    if (opened && directory->layer == LAYER_MERGED)
        opened = open_part(&merge.upper, AT_FDCWD, directory->upper) &&
                 open_part(&merge.deleted, merge.upper, NOTE_DELETED);
    int result = opened ? read_layer(merge.lower, visit_lower, &merge) : -1;
    if (result == 0)
        result = read_layer(merge.upper, visit_upper, &merge);
    const int parts[] = {merge.lower, merge.upper, merge.deleted};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (parts[i] >= 0)
            close_keeping_errno(parts[i]);
    return result;
}
