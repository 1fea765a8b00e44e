#include "nightly/bisector.h"

#include "nightly/worktree.h"
#include "replay/scratch.h"

#include <stdlib.h>

/* git's words and exit statuses vary with its version and language, so its references are read instead. It
 * has finished when it proposes nothing new. */
static bool read_state(st_bisector *self, bool answered, st_error *error)
{
    st_error complaint = *error;
    st_strings_free(&self->candidates);
    if (!ST_GIT(self->clone, &self->candidates, error, "rev-list", "--topo-order", "refs/bisect/bad", "--not",
                "--glob=refs/bisect/good-*", "--"))
        return st_fail(error, "git bisect failed: %s. Next: check the two commits",
                       answered ? error->text : complaint.text);
    if (self->candidates.count == 0 || !st_commit_find(&self->next, self->clone, "BISECT_HEAD", error) ||
        st_strings_contain(&self->tried, self->next.id))
        self->next = (st_commit){0};
    return true;
}

bool st_bisector_open(st_bisector *self, const char *root, const st_commit *good, const st_commit *bad,
                      st_error *error)
{
    *self = (st_bisector){0};
    if (!st_scratch_make(self->scratch, error) || !st_path_set(self->clone, "%s/search", self->scratch) ||
        !st_clone(root, self->clone, error))
        return false;
    ST_ADD(self->tried, st_format("%s", good->id));
    ST_ADD(self->tried, st_format("%s", bad->id));
    return read_state(
        self,
        ST_GIT(self->clone, NULL, error, "update-ref", "--no-deref", "HEAD", bad->id) &&
            ST_GIT(self->clone, NULL, error, "bisect", "start", "--no-checkout", bad->id, good->id, "--"),
        error);
}

bool st_bisector_answer(st_bisector *self, const char *answer, st_error *error)
{
    ST_ADD(self->tried, st_format("%s", self->next.id));
    return read_state(self, ST_GIT(self->clone, NULL, error, "bisect", answer, self->next.id), error);
}

void st_bisector_close(st_bisector *self)
{
    if (self->scratch[0])
        st_scratch_remove(self->scratch);
    st_strings_free(&self->candidates);
    st_strings_free(&self->tried);
}
