#include "base/text.h"
#include "cli/extract.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static const char *pattern;
static bool stored_only;

static bool write_file(const st_origin *origin, const st_extract *extract, st_error *error)
{
    const char *path = extract->output;
    if (extract->values->values.count == 0)
        return extract->capture
                   ? st_fail(error, "that event has no tensors that can be read. Next: choose another")
                   : st_fail(error,
                             "no stored tensor of step %" PRId64
                             " matches. Next: leave out -o and --name, to list them",
                             origin->step);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return st_fail(error, "cannot write %s: %s. Next: choose another path after -o", path,
                       strerror(errno));
    bool written = st_write_safetensors(file, extract->values, origin, extract->capture, error);
    if (close(file) != 0 && written)
        written =
            st_fail(error, "cannot write %s: %s. Next: choose another path after -o", path, strerror(errno));
    if (!written)
        unlink(path);
    return written;
}

static int list_steps(const st_arguments *arguments, st_origin *origin, st_error *error)
{
    st_step_rows rows = {0};
    int status = st_origin_steps(origin, &rows, error)
                     ? st_finish_extract(arguments, origin, &(st_extract){.steps = &rows})
                     : -1;
    free(rows.items);
    return status;
}

static int list_events(const st_arguments *arguments, st_origin *origin, st_error *error)
{
    st_log events = {0};
    st_capture capture = {0};
    st_extract extract = {.events = &events};
    bool done = st_origin_events(origin, &events, error);
    if (done && events.entries.count == 0 && !origin->is_pack) {
        done = stored_only ? st_fail(error,
                                     "%s holds no events of step %" PRId64 " on rank %" PRId64
                                     ". Next: allow a replay",
                                     origin->shown, origin->step, origin->rank)
                           : st_origin_capture(origin, -1, NULL, &arguments->replay, &capture, error);
        extract = (st_extract){.events = &capture.replay.log, .capture = &capture};
    }
    int status = done ? st_finish_extract(arguments, origin, &extract) : -1;
    st_replay_free(&capture.replay);
    st_log_free(&events);
    return status;
}

static int dump_tensors(const st_arguments *arguments, st_origin *origin, st_error *error)
{
    st_log values = {0};
    st_capture capture = {0};
    st_extract extract = {
        .values = &values, .capture = arguments->event < 0 ? NULL : &capture, .output = arguments->output};
    bool done = extract.capture
                    ? st_origin_capture(origin, arguments->event, NULL, &arguments->replay, &capture, error)
                    : st_origin_values(origin, pattern ? pattern : "*", &values, error);
    if (done && extract.capture)
        st_name_operands(&values, &capture.replay.log, capture.event);
    done = done && (!extract.output || write_file(origin, &extract, error));
    int status = done ? st_finish_extract(arguments, origin, &extract) : -1;
    st_replay_free(&capture.replay);
    st_log_free(&values);
    return status;
}

static bool check_options(const st_arguments *arguments, st_error *error)
{
    bool has_event = arguments->event >= 0;
    if (has_event + arguments->list + (pattern != NULL) > 1 || (arguments->list && arguments->output) ||
        (has_event && stored_only))
        return st_fail(error, "those options do not go together. Next: steptrace dump --help");
    return !arguments->output || st_check_new_path(arguments->output, false, error);
}

static int run(const st_arguments *arguments, st_error *error)
{
    if (!check_options(arguments, error))
        return -1;
    st_origin origin;
    bool wants_steps =
        arguments->step < 0 && arguments->event < 0 && !arguments->list && !pattern && !arguments->output;
    bool opened = st_origin_open(&origin, arguments->traces[0], arguments->attempt, arguments->step,
                                 arguments->rank, error) &&
                  (wants_steps || origin.step >= 0 ||
                   st_fail(error, "dump needs --step N. Next: steptrace dump %s lists the steps",
                           st_quote_path(origin.shown).text));
    int status = !opened ? -1
                         : (wants_steps       ? list_steps
                            : arguments->list ? list_events
                                              : dump_tensors)(arguments, &origin, error);
    st_origin_close(&origin);
    return status;
}

const st_command st_dump_command = {
    .name = "dump",
    .help =
        "Usage: steptrace dump SOURCE [--step N] [--rank R] [--event E | --name GLOB] [-o FILE] [-- CMD]\n\n"
        "Writes tensors of a trace or a pack as a safetensors file, or without -o lists them. With\n"
        "SOURCE alone it lists the steps. Exits with 1 if a replay that it needed diverged.\n\n"
        "  --step N         the step; by default the verdict's\n"
        "  --rank R         the rank; by default the verdict's, or the lowest\n"
        "  --event E        replay the step, and take all that this event read and wrote\n"
        "  --name GLOB      without --event, only these of the stored weights, moments and batches\n"
        "  --list           list the step's events, from a replay unless they are stored\n"
        "  --stored         never replay\n"
        "  -o FILE          a new file\n" ST_REPLAY_HELP
        "\nExample:\n  steptrace dump run --step 14 --event 212 -o mul.safetensors\n",
    .options = ST_REPLAY_OPTIONS " step rank event list output",
    .own = (const st_option[]){{"name", ST_TAKES_TEXT, &pattern, "a name or a glob", NULL},
                               {"stored", .place = &stored_only},
                               {0}},
    .takes_command = true,
    .least_traces = 1,
    .most_traces = 1,
    .operands = "a trace or a pack",
    .run = run,
};
