#include "report/nightly.h"

#include "report/json.h"
#include "report/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

static json_object *commit_id(const st_commit *commit)
{
    return commit->id[0] ? st_json_text(commit->id) : NULL;
}

void st_report_baseline(const st_reporter *reporter, const char *path, const st_baseline_result *result,
                        const st_run *run)
{
    const st_checkout *checkout = &run->checkout;
    if (reporter == &st_json_reporter) {
        ST_JSON_PRINT({"baseline", result->refusal ? NULL : st_json_text(path)},
                      {"reason", st_json_text(result->refusal)}, {"steps", st_json_count(result->steps)},
                      {"ranks", st_json_count((int64_t)run->trace.ranks.count)},
                      {"bytes", st_json_count((int64_t)result->bytes)},
                      {"commit", commit_id(&checkout->commit)},
                      {"dirty", json_object_new_boolean(checkout->is_dirty)});
        return;
    }
    if (result->refusal) {
        st_line(stdout, "No baseline was written: the job %s.", result->refusal);
        for (size_t i = 0; !run->was_stopped && i < run->outcome.notes.count; i++)
            st_line(stdout, "%s", run->outcome.notes.items[i]);
        /* With events, the first process to import torch is the rank. */
        bool may_spawn =
            run->standing == ST_RUN_NO_STEP && run->outcome.status == ST_FINISHED && run->trace.ranks.count;
        st_line(stdout,
                may_spawn ? "Next: if the job starts its ranks with torch.multiprocessing, add --events none"
                          : "Next: steptrace record -o DIR -- CMD, and steptrace bisect DIR");
        return;
    }
    st_line(stdout, "%s holds %" PRId64 " steps in %.2f MB, of %s%.12s%s.", path, result->steps,
            (double)result->bytes / 1e6, checkout->commit.id[0] ? "commit " : "code outside git",
            checkout->commit.id, checkout->is_dirty ? " with uncommitted changes" : "");
    st_line(stdout, "Next: steptrace check %s -- CMD", st_quote_path(path).text);
}

static json_object *ruling_object(const st_ruling *ruling)
{
    return ST_JSON_EXTEND(
        st_json_verdict(&ruling->verdict), {"cause", st_json_text(st_cause_name(ruling->cause))},
        {"summary", st_json_text(ruling->verdict.reason)}, {"steps", st_json_count(ruling->steps)},
        {"changes", ST_JSON({"code", st_json_texts(&ruling->changes.code)},
                            {"environment", st_json_texts(&ruling->changes.environment)})});
}

static void add_labelled(st_strings *details, const char *label, const st_strings *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        ST_ADD(*details, st_format("%s: %s", label, lines->items[i]));
}

/* Takes `object`, which is NULL for text, and the details over. */
static bool report(const st_ruling *ruling, json_object *object, st_strings *details,
                   const st_summary_files *files, st_ci_summary summary, st_error *error)
{
    st_verdict verdict = ruling->verdict;
    char *headline = verdict.conclusion == ST_FOUND
                         ? st_format("%c%s", toupper((unsigned char)verdict.reason[0]), verdict.reason + 1)
                         : NULL;
    add_labelled(details, "Changed in the environment", &ruling->changes.environment);
    verdict.notes = *details;
    for (size_t i = 0; i < ruling->verdict.notes.count; i++)
        ST_ADD(verdict.notes, st_format("%s", ruling->verdict.notes.items[i]));
    if (object) {
        st_json_print(object);
    } else {
        if (headline)
            st_heading(stdout, ST_STRONG, "%s", headline);
        st_print_verdict(stdout, &verdict);
    }
    summary.headline = headline;
    summary.verdict = &verdict;
    bool written = st_summary_write(files, &summary, error);
    st_strings_free(&verdict.notes);
    free(headline);
    return written;
}

bool st_report_check(const st_reporter *reporter, const st_check_result *result,
                     const st_summary_files *files, st_ci_summary summary, st_error *error)
{
    st_strings details = {0};
    if (result->ruling.cause != ST_CAUSE_NONE)
        add_labelled(&details, "Changed in the code", &result->ruling.changes.code);
    json_object *object = NULL;
    if (reporter == &st_json_reporter)
        object = ST_JSON_EXTEND(
            ruling_object(&result->ruling),
            {"baseline",
             ST_JSON({"path", st_json_text(summary.subject)}, {"commit", commit_id(&result->commit)},
                     {"dirty", json_object_new_boolean(result->is_dirty)},
                     {"deterministic", json_object_new_boolean(result->is_deterministic)})},
            {"rebuilt", json_object_new_boolean(result->was_rebuilt)},
            {"accepted", json_object_new_boolean(result->was_accepted)});
    return report(&result->ruling, object, &details, files, summary, error);
}

static json_object *commit_list(const st_named_commits *commits)
{
    json_object *list = json_object_new_array();
    for (const st_named_commit *each = commits->items; each < commits->items + commits->count; each++)
        json_object_array_add(list, ST_JSON({"commit", commit_id(&each->commit)},
                                            {"subject", st_json_text(each->subject)},
                                            {"reason", st_json_text(each->why)}));
    return list;
}

static void add_commits(st_strings *details, const char *label, const st_named_commits *commits)
{
    for (const st_named_commit *each = commits->items; each < commits->items + commits->count; each++)
        ST_ADD(*details,
               st_format("%s: %.12s %s%s%s%s", label, each->commit.id, each->subject,
                         each->why ? " (it " : "", each->why ? each->why : "", each->why ? ")" : ""));
}

bool st_report_commits(const st_reporter *reporter, const st_commits_result *result,
                       const st_summary_files *files, st_ci_summary summary, st_error *error)
{
    bool is_found = result->ruling.verdict.conclusion == ST_FOUND;
    st_strings details = {0};
    add_commits(&details, is_found ? "First bad commit" : "Candidate commit", &result->candidates);
    add_commits(&details, "Skipped", &result->skipped);
    json_object *object = NULL;
    if (reporter == &st_json_reporter)
        object =
            ST_JSON_EXTEND(ruling_object(&result->ruling),
                           {"commit", is_found ? commit_id(&result->candidates.items[0].commit) : NULL},
                           {"good", commit_id(&result->good)}, {"bad", commit_id(&result->bad)},
                           {"candidates", commit_list(&result->candidates)},
                           {"skipped", commit_list(&result->skipped)}, {"runs", st_json_count(result->runs)});
    return report(&result->ruling, object, &details, files, summary, error);
}
