#include "replay/isolate/later.h"

#include "capture/protocol.h"
#include "replay/isolate/path.h"
#include "replay/isolate/state.h"

#include <fnmatch.h>

#define NUMBERED "@(?(*[-_.])@(ckpt|checkpoint)|?(global_)step|epoch|iter)?([-_=])+([0-9])"
#define NEWEST "?(*[-_])@(latest|last)?(_checkpoint*)"
#define SAVED "*.@(pt|pth|ckpt|pkl|pth.tar|bin|safetensors|npz)"
#define OF_TRAINING \
    "@(*@(ckpt|checkpoint|snapshot|latest|last|best|resume|state|model|step|epoch|iter)*|net.*|weights.*)"
#define BOOKKEEPING \
    "?(*[-_.])@(ckpt|checkpoint|latest|last|resume|state|progress)?([-_.]*).@(json|txt|yaml|yml)"

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static bool is_checkpoint(const char *folder, const char *name, bool is_directory)
{
    bool is_among_them = matches("*@(ckpt|checkpoint)*", folder);
    if (matches("@(" NUMBERED "|" NEWEST "|*.ckpt)", name))
        return true;
    if (is_directory)
        return is_among_them && matches("+([0-9])", name);
    return matches(BOOKKEEPING, name) ||
           (matches(SAVED, name) && (is_among_them || matches(OF_TRAINING, name)));
}

/* Installed packages and downloaded models are no job's checkpoints. */
static bool may_hold_checkpoints(const char *directory)
{
    return !strstr(directory, "-packages/") && !strstr(directory, "/.cache/") &&
           !strstr(directory, "/models--") && !path_below(directory, "/usr");
}

static void report(const char *hidden)
{
    char path[PATH_MAX];
    if (path_join(path, isolation.scratch, ST_HIDDEN_CHECKPOINT) != 0)
        return;
    int fd = libc.openat(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0) {
        dprintf(fd, "%s\n", hidden);
        close(fd);
    }
}

bool later_are_hidden(void)
{
    return getenv(ST_ENV_HIDE_AFTER) != NULL;
}

/* Spares the listing of a large dataset a system call for each file. */
static bool is_candidate(const char *name)
{
    const char *ending = strrchr(name, '.');
    return !ending || strcasestr(name, "ckpt") || strcasestr(name, "checkpoint") ||
           strstr(".pth.pkl.tar.bin.safetensors.npz.json.txt.yaml.yml", ending);
}

bool later_hides(const char *directory, const char *name, bool on_the_way)
{
    const char *began =
        is_candidate(name) && may_hold_checkpoints(directory) ? getenv(ST_ENV_HIDE_AFTER) : NULL;
    char path[PATH_MAX];
    struct stat status;
    int saved = errno;
    bool hides = began &&
                 (is_checkpoint(path_name(directory), name, false) ||
                  is_checkpoint(path_name(directory), name, true)) &&
                 path_join(path, directory, name) == 0 &&
                 libc.fstatat(AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                 (double)status.st_mtim.tv_sec * 1e9 + (double)status.st_mtim.tv_nsec > strtod(began, NULL) &&
                 !(on_the_way && S_ISDIR(status.st_mode)) &&
                 is_checkpoint(path_name(directory), name, S_ISDIR(status.st_mode));
    if (hides)
        report(path);
    errno = saved;
    return hides;
}
