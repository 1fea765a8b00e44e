#include "store/litter.h"

#include "base/array.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

enum {
    ABANDONED_SECONDS = 3600 /* on a shared disk, whose locks may not reach other machines */
};

int st_partial_open(st_path partial, const char *path)
{
    if (!st_path_set(partial, "%s.%d.partial", path, getpid()))
        return -1;
    for (;;) {
        int file = open(partial, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (file < 0 || flock(file, LOCK_EX) != 0 || access(partial, F_OK) == 0)
            return file;
        close(file); /* it was taken for litter before it was locked */
    }
}

bool st_is_on_local_disk(const char *path)
{
    const int64_t types[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC,
                             OVERLAYFS_SUPER_MAGIC};
    struct statfs disk;
    for (size_t i = statfs(path, &disk) == 0 ? 0 : SIZE_MAX; i < ST_COUNT(types); i++)
        if (disk.f_type == types[i])
            return true;
    return false;
}

static void remove_if_abandoned(const char *path)
{
    struct stat status;
    int file = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0)
        return;
    if (flock(file, LOCK_EX | LOCK_NB) == 0 && fstat(file, &status) == 0 && status.st_nlink > 0 &&
        (st_is_on_local_disk(path) || time(NULL) - status.st_mtime > ABANDONED_SECONDS))
        unlink(path);
    close(file);
}

void st_litter_remove(const char *directory)
{
    st_path path;
    DIR *listing = opendir(directory);
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (fnmatch("*.h5.+([0-9]).partial", entry->d_name, FNM_EXTMATCH) == 0 &&
            st_path_set(path, "%s/%s", directory, entry->d_name))
            remove_if_abandoned(path);
    if (listing)
        closedir(listing);
}
