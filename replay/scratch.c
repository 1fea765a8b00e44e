#include "replay/scratch.h"

#include "base/secrets.h"
#include "replay/janitor.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    OPEN_DIRECTORIES = 32
};

bool st_scratch_make(st_path scratch, st_error *error)
{
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    st_path path;
    bool made = st_path_set(path, "%s/steptrace-XXXXXX", parent) &&
                st_janitor_make_directory(path, st_scratch_remove) && st_path_set(scratch, "%s", path) &&
                st_path_set(path, "%s/engine", scratch) && mkdir(path, 0700) == 0 &&
                st_path_set(path, "%s/tmp", scratch) && mkdir(path, 0700) == 0;
    return made || st_fail(error,
                           "cannot make a scratch directory in %s: %s. Next: set TMPDIR to a directory "
                           "with room for what the job writes",
                           parent, strerror(errno));
}

void st_scratch_file(st_path path, const char *scratch, const char *what, int64_t rank)
{
    st_path_set(path, "%s/engine/%s-%" PRId64, scratch, what, rank);
}

static int open_up(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)place;
    if ((type == FTW_D || type == FTW_DNR) && (status->st_mode & 0700) != 0700)
        chmod(path, 0700);
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

/* Shared memory cannot be redirected, so isolation lists the objects that the job made. */
static void remove_shared_memory(const char *scratch)
{
    st_path path;
    DIR *listing = st_path_set(path, "%s/shared-memory", scratch) ? opendir(path) : NULL;
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (st_path_set(path, "/dev/shm/%s", entry->d_name))
            unlink(path);
    if (listing)
        closedir(listing);
}

void st_scratch_remove(const char *scratch)
{
    remove_shared_memory(scratch);
    nftw(scratch, open_up, OPEN_DIRECTORIES, FTW_PHYS | FTW_MOUNT);
    nftw(scratch, remove_entry, OPEN_DIRECTORIES, FTW_PHYS | FTW_MOUNT | FTW_DEPTH);
    st_janitor_dismiss(scratch);
}

void st_read_tail(const char *path, size_t count, st_strings *lines)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char text[ST_TAIL_BYTES + 1];
    if (fseek(file, -ST_TAIL_BYTES, SEEK_END) != 0)
        rewind(file);
    text[fread(text, 1, ST_TAIL_BYTES, file)] = '\0';
    fclose(file);
    ST_ARRAY(char *) all = {0};
    for (char *rest = NULL, *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest))
        ST_ADD(all, line);
    for (size_t i = all.count > count ? all.count - count : 0; i < all.count; i++)
        ST_ADD(*lines, st_concealed(st_format("%s", all.items[i])));
    free(all.items);
}
