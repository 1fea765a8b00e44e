#include "nightly/worktree.h"

#include "nightly/keeper.h"
#include "nightly/limit.h"
#include "replay/scratch.h"
#include "replay/surroundings.h"
#include "store/cursor.h"

#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_tracked(const st_checkout *home, const char *path)
{
    st_path real;
    st_error untracked = {0};
    return realpath(path, real) && st_path_inside(real, home->root) &&
           ST_GIT(home->root, NULL, &untracked, "--literal-pathspecs", "ls-files", "--error-unmatch", "--",
                  real);
}

bool st_workshop_open(st_workshop *workshop, const st_checkout *home, char *const *command, const char *build,
                      const char *links, st_error *error)
{
    *workshop = (st_workshop){home, build, {{0}, {0}, {0}}};
    if (!home->commit.id[0])
        return st_fail(error,
                       "%s is not in a git repository with commits, or git is not installed. Next: run this "
                       "where the job's code is checked out",
                       home->directory);
    for (; *command; command++) {
        const char *path = strstr(*command, "=/") ? strstr(*command, "=/") + 1 : *command;
        if (path[0] == '/' && is_tracked(home, path))
            return st_fail(error,
                           "the command names %s in your checkout, which would be the same for every commit. "
                           "Next: give it as a relative path",
                           path);
    }
    return st_untracked_find(&workshop->untracked, home, links, error);
}

/* A shallow repository's objects are not shared but fetched, and its branches may not reach them all. */
bool st_clone(const char *from, const char *to, st_error *error)
{
    return ST_GIT(from, NULL, error, "clone", "--quiet", "--shared", "--no-checkout", "--origin=origin",
                  "--config=remote.origin.fetch=+refs/remotes/*:refs/theirs/*", "--", from, to) ||
           st_fail(error, "cannot clone %s: %s. Next: check the repository, and the room in TMPDIR", from,
                   error->text);
}

static bool check_out(const char *root, const char *commit, st_error *error)
{
    return ST_GIT(root, NULL, error, "checkout", "--quiet", "--detach", commit);
}

/* Submodules come from the user's own, so that nothing is fetched. Those that the user lacks stay empty. */
static bool add_submodules(const char *from, const char *to, st_error *error) // NOLINT(misc-no-recursion)
{
    st_strings files = {0};
    bool added = ST_GIT(to, &files, error, "ls-files", "-z", "--stage");
    for (size_t i = 0; added && i < files.count; i++) {
        st_commit commit;
        st_path origin;
        st_path marker;
        st_path place;
        const char *name = strchr(files.items[i], '\t');
        if (name && sscanf(files.items[i], "160000 %64s", commit.id) == 1 &&
            st_path_set(origin, "%s/%s", from, name + 1) && st_path_set(place, "%s/%s", to, name + 1) &&
            st_path_set(marker, "%s/.git", origin) && access(marker, F_OK) == 0)
            added = st_clone(origin, place, error) && check_out(place, commit.id, error) &&
                    add_submodules(origin, place, error);
    }
    st_strings_free(&files);
    return added;
}

static bool build(st_visit *visit, const char *words, const char *directory, bool is_quiet, st_error *error)
{
    st_path output;
    st_scratch_file(output, visit->scratch, "output", 0);
    char *const shell[] = {"/bin/sh", "-c", (char *)words, NULL};
    st_keeper keeper;
    bool started = st_keeper_start(
        &keeper, &(st_kept_command){shell, directory, .output = is_quiet ? output : NULL}, error);
    if (started)
        st_keeper_wait(&keeper, INFINITY);
    st_strings said = {0};
    if (st_keeper_finish(&keeper) != 0) {
        st_read_tail(output, 1, &said);
        visit->trouble = st_limit_is_reached() ? st_format("was being built when the time limit was reached")
                                               : st_format("does not build%s%.200s", said.count ? ": " : "",
                                                           said.count ? said.items[0] : "");
    }
    st_strings_free(&said);
    return started;
}

/* Copies come after the build, which must not find what an earlier one left in the user's checkout. */
static bool furnish(st_visit *visit, const st_workshop *workshop, const st_checkout *tree, bool is_quiet,
                    st_error *error)
{
    const char *home = workshop->home->root;
    if (!st_clone(home, tree->root, error))
        return false;
    if (!check_out(tree->root, tree->commit.id, error) || !add_submodules(home, tree->root, error)) {
        visit->trouble = st_format("cannot be checked out: %s", error->text);
        return true;
    }
    st_make_parents(tree->directory);
    mkdir(tree->directory, 0777);
    return st_untracked_link(&workshop->untracked, home, tree->root, error) &&
           (!workshop->build || build(visit, workshop->build, tree->directory, is_quiet, error)) &&
           (visit->trouble || st_untracked_copy(&workshop->untracked, home, tree->root, error));
}

static bool check_file(const st_checkout *home, const char *directory, const char *file, st_error *error)
{
    st_path path;
    st_path_set(path, "%s%s%s", file[0] == '/' ? "" : directory, file[0] == '/' ? "" : "/", file);
    return !*file || !is_tracked(home, path) ||
           st_fail(
               error,
               "the job used %s from your checkout rather than from the commit's worktree, as it does "
               "with an editable install or an absolute path. Next: make it find its code from the current "
               "directory, as in -- env PYTHONPATH=src python train.py",
               path);
}

static bool check_origin(const st_checkout *home, st_trace *trace, st_error *error)
{
    st_log log = {0};
    bool is_own = !trace->ranks.count || st_read_steps(trace, trace->ranks.items, 0, 0, &log, error);
    const char *directory = st_recorded_directory(&log);
    ST_EACH_ENTRY (entry, &log) {
        if (!st_entry_is_event(entry))
            is_own = is_own && check_file(home, directory, st_log_text(&log, entry->file), error);
        ST_EACH_VALUE (value, &log, entry)
            if (value->role == STEPTRACE_SOURCE)
                is_own = is_own && check_file(home, directory, st_log_text(&log, value->name), error);
    }
    st_log_free(&log);
    return is_own;
}

bool st_visit_commit(st_visit **result, const st_workshop *workshop, const st_commit *commit,
                     st_run_order order, st_error *error)
{
    st_visit *visit = *result = st_allocate(1, sizeof *visit);
    const st_checkout *home = workshop->home;
    st_checkout tree = {.commit = *commit};
    visit->run.standing = ST_RUN_NO_STEP;
    if (!st_scratch_make(visit->scratch, error))
        return false;
    /* Under the checkout's own name, which imports may depend on. */
    st_path_set(tree.root, "%s/tmp/%s", visit->scratch, home->root[1] ? basename(home->root) : "root");
    const char *below = st_path_inside(home->directory, home->root);
    st_path_set(tree.directory, "%s%s%s", tree.root, *below ? "/" : "", below);
    order.checkout = &tree;
    order.is_in_worktree = true;
    return furnish(visit, workshop, &tree, order.is_quiet, error) &&
           (visit->trouble ||
            (st_run_job(&visit->run, &order, error) && check_origin(home, &visit->run.trace, error)));
}

void st_visit_free(st_visit *visit)
{
    if (!visit)
        return;
    st_run_free(&visit->run);
    if (visit->scratch[0])
        st_scratch_remove(visit->scratch);
    free(visit->trouble);
    free(visit);
}

char *st_describe_visit(const st_visit *visit)
{
    return visit->trouble ? st_format("%s", visit->trouble) : st_describe_run_end(&visit->run);
}
