#include "nightly/baseline.h"

#include "base/layout.h"
#include "nightly/distil.h"
#include "replay/scratch.h"
#include "store/baseline.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    OPEN_DIRECTORIES = 8
};

/* The baseline is written beside its place, since only a rename is atomic. */
typedef struct {
    st_path target, holder, draft;
} staging;

static bool stage(staging *self, const char *path, st_error *error)
{
    st_path parent;
    if (!realpath(path, self->target))
        st_path_set(self->target, "%s", path);
    memcpy(parent, self->target, sizeof parent);
    const char *directory = dirname(parent);
    st_make_parents(self->target);
    if (st_path_set(self->holder, "%s/.steptrace-XXXXXX", directory) && mkdtemp(self->holder) &&
        st_path_set(self->draft, "%s/baseline", self->holder))
        return true;
    return st_fail(error,
                   "cannot write beside %s: %s. Next: keep the baseline in a directory that you may write to",
                   path, strerror(errno));
}

static bool is_vacant(const char *path, st_error *error)
{
    struct stat status;
    st_strings nodes = {0};
    bool vacant = stat(path, &status) != 0 ||
                  (S_ISDIR(status.st_mode) && st_list_nodes(path, &nodes) + nodes.count == 0);
    st_strings_free(&nodes);
    return vacant ||
           st_fail(error,
                   "%s is not empty, and nothing was overwritten. Next: give -o a new directory, or "
                   "replace a baseline with steptrace check DIR --accept -- CMD",
                   path);
}

static bool is_replaceable(const char *path, st_error *error)
{
    st_trace trace;
    bool is =
        st_trace_open(&trace, path, error) &&
        (st_trace_is_baseline(&trace) ||
         st_fail(error,
                 "%s is a full trace, whose snapshots --accept would destroy. Next: steptrace baseline -o "
                 "DIR -- CMD",
                 path));
    st_trace_close(&trace);
    return is;
}

bool st_baseline_may_write(const char *path, bool replaces, st_error *error)
{
    staging self;
    return (replaces ? is_replaceable(path, error) : is_vacant(path, error)) && stage(&self, path, error) &&
           rmdir(self.holder) == 0;
}

/* A job may go on, and end well, with weights that are not finite. */
static bool find_refusal(st_baseline_result *result, const char *draft, st_error *error)
{
    st_trace trace;
    st_outcome outcome = {0};
    bool read = st_trace_open(&trace, draft, error) && st_outcome_read(&outcome, &trace, error);
    if (read && outcome.status != ST_FINISHED)
        result->refusal =
            st_format("fails at step %" PRId64 ": %s", outcome.symptom.step, outcome.symptom.message);
    result->steps = outcome.steps;
    st_outcome_free(&outcome);
    st_trace_close(&trace);
    return read;
}

static struct {
    mode_t mask;
    uint64_t bytes;
} walk;

/* Unlike a trace, a baseline is made to be shared. */
static int open_up(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)place;
    walk.bytes += type == FTW_F ? (uint64_t)status->st_size : 0;
    chmod(path, (type == FTW_F ? 0666 : 0777) & ~walk.mask);
    return 0;
}

/* Such as a README or .gitattributes. */
static void carry_over_others(const char *from, const char *to)
{
    DIR *listing = opendir(from);
    st_path path;
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (fnmatch("@(.|..|" ST_RUN_FILE "|" ST_END_FILE "|attempt-+([0-9]))", entry->d_name,
                    FNM_EXTMATCH) != 0 &&
            st_path_set(path, "%s/%s", to, entry->d_name))
            renameat(dirfd(listing), entry->d_name, AT_FDCWD, path);
    if (listing)
        closedir(listing);
}

static bool publish(st_baseline_result *result, const staging *self, bool replaces, st_error *error)
{
    walk.mask = umask(0);
    walk.bytes = 0;
    umask(walk.mask);
    nftw(self->draft, open_up, OPEN_DIRECTORIES, FTW_PHYS);
    result->bytes = walk.bytes;
    if (renameat2(AT_FDCWD, self->draft, AT_FDCWD, self->target, replaces ? RENAME_EXCHANGE : 0) != 0)
        return st_fail(
            error,
            "cannot put the baseline at %s in one step: %s. Nothing there was changed. Next: steptrace "
            "baseline -o with a new directory, and move that there",
            self->target, strerror(errno));
    if (replaces)
        carry_over_others(self->draft, self->target);
    return true;
}

bool st_baseline_write(st_baseline_result *result, st_run *run, int64_t steps, const char *path,
                       bool replaces, st_error *error)
{
    *result = (st_baseline_result){0};
    bool has_ended_well =
        run->outcome.status == ST_FINISHED && run->outcome.steps && run->standing != ST_RUN_HAS_GAP;
    if (!has_ended_well && !(steps && run->outcome.steps >= steps)) {
        result->refusal = st_describe_run_end(run);
        return true;
    }
    staging self;
    if (!stage(&self, path, error))
        return false;
    bool done = st_distil(run, steps, self.draft, error) && find_refusal(result, self.draft, error) &&
                (result->refusal || publish(result, &self, replaces, error));
    st_scratch_remove(self.holder);
    return done;
}
