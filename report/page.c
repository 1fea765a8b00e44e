#include "report/page.h"

#include "report/discreet.h"
#include "report/page_parts.h"
#include "report/text.h"

#include <errno.h>
#include <stdlib.h>

static json_object *excerpts(const st_verdict *verdict)
{
    json_object *list = json_object_new_array();
    for (size_t i = 0; i < verdict->findings.count; i++) {
        const st_excerpt *excerpt = &verdict->findings.items[i].excerpt;
        json_object_array_add(list, ST_JSON({"first", st_json_count(excerpt->first)},
                                            {"lines", st_json_texts(&excerpt->lines)}));
    }
    return list;
}

static json_object *anomaly(const st_outcome *outcome)
{
    const st_rank_outcome *first = NULL;
    for (size_t i = 0; i < outcome->ranks.count; i++)
        if (st_first_anomaly(&outcome->ranks.items[i]) < (first ? st_first_anomaly(first) : INT64_MAX))
            first = &outcome->ranks.items[i];
    if (!first)
        return NULL;
    int64_t step = st_first_anomaly(first);
    char *what = step == first->bad_loss.step ? st_format("the loss is not finite")
                 : step == first->bad_state.step
                     ? st_format("%s is not finite", first->bad_tensor)
                     : st_format("the loss scaler skips every update from here on");
    json_object *object = ST_JSON({"step", st_json_count(step)}, {"rank", st_json_count(first->rank)},
                                  {"message", st_json_text(what)});
    free(what);
    return object;
}

/* By rank: its number, the steps that it finished, and the step since which its state is not finite. */
static json_object *ranks(const st_outcome *outcome)
{
    json_object *list = json_object_new_array();
    for (size_t i = 0; i < outcome->ranks.count; i++) {
        const st_rank_outcome *rank = &outcome->ranks.items[i];
        json_object_array_add(list, ST_JSON({"rank", st_json_count(rank->rank)},
                                            {"steps", st_json_count(rank->steps)},
                                            {"bad_since", st_json_count(rank->bad_state.step)}));
    }
    return list;
}

static json_object *data(const st_story *story)
{
    const st_saved *saved = &story->saved;
    const st_trace *trace = story->trace;
    return ST_JSON({"version", st_json_text(STEPTRACE_VERSION)}, {"trace", st_json_text(trace->store.shown)},
                   {"attempt", st_json_count(trace->attempts > 1 ? trace->attempt : -1)},
                   {"good", st_json_text(saved->good_name)},
                   {"status", st_json_text(st_status_name(story->outcome.status))},
                   {"steps", st_json_count(story->outcome.steps)}, {"ranks", ranks(&story->outcome)},
                   {"bisected", st_json_count(saved->exists ? saved->time / ST_SECOND : -1)},
                   {"verdict", st_json_verdict(&saved->verdict)}, {"excerpts", excerpts(&saved->verdict)},
                   {"anomaly", anomaly(&story->outcome)}, {"views", st_page_views(story)},
                   {"norm_source", st_json_text(story->curves.norm_source)},
                   {"standstill", st_page_standstill(&story->outcome)}, {"chain", st_page_chain(story)},
                   {"environment", st_page_environment(story)});
}

/* For viewers that run no scripts, as those of CI systems often do not. */
static void write_plain_verdict(FILE *to, const st_story *story)
{
    char *text = NULL;
    size_t size;
    FILE *plain = open_memstream(&text, &size);
    st_need(plain);
    st_print_verdict(plain, &story->saved.verdict);
    st_need(fclose(plain) == 0);
    char *shown = st_discreet(text);
    st_print_markup_text(to, shown);
    free(shown);
    free(text);
}

/* NULL with `error` set. */
static FILE *open_part(const char *name, st_error *error)
{
    st_path path;
    st_path installed;
    st_path_set(path, "html/%s", name);
    if (!st_installed_path(installed, path, error))
        return NULL;
    FILE *file = fopen(installed, "re");
    if (!file)
        st_error_set(error, "%s: %s. Next: install steptrace again", installed, strerror(errno));
    return file;
}

static bool copy_part(FILE *to, const char *name, st_error *error)
{
    FILE *from = open_part(name, error);
    if (!from)
        return false;
    for (int byte; (byte = getc(from)) != EOF;)
        putc(byte, to);
    fclose(from);
    return true;
}

/* A line such as {{name}} stands for a part of the story, or for another of the page's files. */
bool st_page_write(FILE *to, const st_story *story, st_error *error)
{
    FILE *from = open_part("page.html", error);
    if (!from)
        return false;
    char *line = NULL;
    size_t capacity = 0;
    bool written = true;
    for (char part[32]; written && getline(&line, &capacity, from) >= 0;) {
        if (sscanf(line, "{{%31[a-z.]}}", part) != 1)
            fputs(line, to);
        else if (strcmp(part, "data") == 0)
            st_write_discreetly(to, data(story));
        else if (strcmp(part, "events") == 0)
            st_page_write_events(to, story);
        else if (strcmp(part, "verdict") == 0)
            write_plain_verdict(to, story);
        else
            written = copy_part(to, part, error);
    }
    free(line);
    fclose(from);
    return written;
}
