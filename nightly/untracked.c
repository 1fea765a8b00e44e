#include "nightly/untracked.h"

#include "base/text.h"
#include "store/trace.h"

#include <dirent.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LARGEST_COPY = 100 << 20,
    ALL_COPIES = 1 << 30,
    BYTES_PER_FILE = 4096,
    OPEN_DIRECTORIES = 16,
    MOST_NAMED = 8
};

static bool is_compiled(const char *path)
{
    char magic[SELFMAG];
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool is =
        file >= 0 && st_read_at(file, magic, sizeof magic, 0) && memcmp(magic, ELFMAG, sizeof magic) == 0;
    if (file >= 0)
        close(file);
    return is;
}

static int64_t measured;

/* Stops at what cannot be copied. */
static int measure(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)place;
    if (type == FTW_NS || type == FTW_DNR)
        return 1;
    measured += status->st_size + BYTES_PER_FILE;
    return measured > LARGEST_COPY ||
           (S_ISREG(status->st_mode) && (access(path, R_OK) != 0 || is_compiled(path)));
}

static bool has_file(const char *directory, const char *name)
{
    st_path path;
    struct stat status;
    return st_path_set(path, "%s/%s", directory, name) && lstat(path, &status) == 0;
}

static void sort_in(st_untracked *untracked, const char *root, const char *name, int64_t *total)
{
    st_path path;
    st_path real;
    st_path_set(path, "%s/%s", root, name);
    if (fnmatch("?(*/)@(__pycache__|*.pyc|.steptrace-*)", name, FNM_EXTMATCH) == 0 || !realpath(path, real))
        return;
    measured = 0;
    st_strings *list = &untracked->left_out;
    if (has_file(path, "pyvenv.cfg") || has_file(path, "conda-meta") || !st_path_inside(real, root))
        list = &untracked->linked;
    else if (nftw(path, measure, OPEN_DIRECTORIES, FTW_PHYS) == 0 && *total + measured <= ALL_COPIES)
        list = &untracked->copied;
    *total += list == &untracked->copied ? measured : 0;
    ST_ADD(*list, st_format("%s", name));
}

static bool add_links(st_untracked *untracked, const st_checkout *checkout, const char *links,
                      st_error *error)
{
    char *copy = st_format("%s", links ? links : "");
    bool found = true;
    for (char *rest = NULL, *name = strtok_r(copy, ",", &rest); found && name;
         name = strtok_r(NULL, ",", &rest)) {
        st_path real;
        const char *inside = realpath(name, real) ? st_path_inside(real, checkout->root) : "";
        found =
            !inside || *inside ||
            st_fail(error,
                    "--link names %s, which is not a file or folder in the repository. Next: check its path",
                    name);
        if (inside && found)
            ST_ADD(untracked->linked, st_format("%s", inside));
    }
    free(copy);
    return found;
}

static bool is_linked(const st_untracked *untracked, const char *name)
{
    for (size_t i = 0; i < untracked->linked.count; i++)
        if (st_path_inside(name, untracked->linked.items[i]))
            return true;
    return false;
}

bool st_untracked_find(st_untracked *untracked, const st_checkout *checkout, const char *links,
                       st_error *error)
{
    *untracked = (st_untracked){0};
    st_strings names = {0};
    bool found = add_links(untracked, checkout, links, error) &&
                 ST_GIT(checkout->root, &names, error, "ls-files", "-z", "--others", "--directory");
    int64_t total = 0;
    for (size_t i = 0; found && i < names.count; i++) {
        char *last = names.items[i] + strlen(names.items[i]) - 1;
        *last = (char)(*last == '/' ? '\0' : *last);
        if (!is_linked(untracked, names.items[i]))
            sort_in(untracked, checkout->root, names.items[i], &total);
    }
    st_strings_free(&names);
    return found;
}

void st_untracked_free(st_untracked *untracked)
{
    st_strings_free(&untracked->copied);
    st_strings_free(&untracked->linked);
    st_strings_free(&untracked->left_out);
}

/* A folder that holds tracked files, such as a .gitkeep, is there already, so what it lacks is linked. */
static bool link_in(const char *original, const char *link, st_error *error)
{
    st_make_parents(link);
    if (symlink(original, link) == 0)
        return true;
    if (errno != EEXIST)
        return st_fail(error, "cannot link %s: %s", original, strerror(errno));
    struct stat status;
    DIR *listing = lstat(link, &status) == 0 && S_ISDIR(status.st_mode) ? opendir(original) : NULL;
    st_path target;
    st_path inner;
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (st_path_set(target, "%s/%s", original, entry->d_name) &&
            st_path_set(inner, "%s/%s", link, entry->d_name) && symlink(target, inner) != 0 &&
            errno != EEXIST)
            break;
    if (listing)
        closedir(listing);
    return true;
}

bool st_untracked_link(const st_untracked *untracked, const char *from, const char *to, st_error *error)
{
    for (size_t i = 0; i < untracked->linked.count; i++) {
        st_path original;
        st_path link;
        st_path_set(original, "%s/%s", from, untracked->linked.items[i]);
        st_path_set(link, "%s/%s", to, untracked->linked.items[i]);
        if (!link_in(original, link, error))
            return false;
    }
    return true;
}

bool st_untracked_copy(const st_untracked *untracked, const char *from, const char *to, st_error *error)
{
    for (size_t i = 0; i < untracked->copied.count; i++) {
        const char *name = untracked->copied.items[i];
        bool merges = has_file(to, name); /* some versions of cp count a file that they skip as a failure */
        if (!ST_ASK(from, NULL, error, "cp", "-a", "-n", "--parents", "--", name, to) && !merges &&
            has_file(from, name))
            return false;
    }
    return true;
}

char *st_untracked_note(const st_untracked *untracked)
{
    const char *names[MOST_NAMED + 1] = {0};
    size_t count = untracked->left_out.count;
    if (count == 0)
        return NULL;
    memcpy(names, untracked->left_out.items, (count < MOST_NAMED ? count : MOST_NAMED) * sizeof *names);
    char *list = st_quote(names);
    char *note =
        st_format("The worktrees lack these untracked paths, which are large or hold compiled code: %s%s. "
                  "If the job needs one, make it with --build or share it with --link.",
                  list, count > MOST_NAMED ? " and more" : "");
    free(list);
    return note;
}
