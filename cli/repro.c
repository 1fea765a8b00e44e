#include "base/value.h"
#include "cli/extract.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* As python/steptrace/_reproducer.py names its notes. The last is missing if the operator did not return. */
static const char *const files[] = {"repro.py", "inputs.pt", "recorded.pt"};

static bool choose_event(const st_origin *origin, int64_t *event, st_error *error)
{
    const st_finding *finding = st_origin_finding(origin);
    if (*event >= 0)
        return origin->step >= 0 || st_fail(error, "--event needs --step N. Next: steptrace repro --help");
    if (!finding)
        return st_fail(error,
                       "%s has no finding there to reproduce. Next: run steptrace bisect first, or give "
                       "--step and --event",
                       origin->shown);
    *event = finding->event;
    return *event >= 0 ||
           st_fail(error,
                   "the finding in step %" PRId64
                   " (%s) lies in no operator. Next: steptrace pack keeps the whole step; or give --event",
                   finding->step, finding->kind);
}

static bool check_capture(const st_capture *capture, st_error *error)
{
    const st_log *log = &capture->replay.log;
    const st_value *refusal = st_value_find(log, capture->event, STEPTRACE_NOTE, "refusal");
    char *why = refusal ? st_value_bytes(log, refusal) : NULL;
    bool has_script = st_value_find(log, capture->event, STEPTRACE_NOTE, files[0]) != NULL;
    if (!has_script)
        st_error_set(error,
                     "%.200s cannot be called by itself: %s. Next: steptrace dump --event writes its tensors",
                     st_log_text(log, capture->event->name), why ? why : "it is no operator of PyTorch");
    free(why);
    return has_script;
}

static bool write_note(int directory, const char *name, const st_log *log, const st_value *note)
{
    char *bytes = st_value_bytes(log, note);
    int file = bytes ? openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    bool written = file >= 0 && st_write_all(file, bytes, st_log_blob(log, note->summary.digest)->size);
    written = (file < 0 || close(file) == 0) && written;
    free(bytes);
    return written;
}

static bool write_files(const char *path, const st_capture *capture, st_error *error)
{
    int directory = mkdir(path, 0700) == 0 ? open(path, O_PATH | O_CLOEXEC) : -1;
    bool written = directory >= 0;
    for (size_t i = 0; written && i < ST_COUNT(files); i++) {
        const st_value *note = st_value_find(&capture->replay.log, capture->event, STEPTRACE_NOTE, files[i]);
        written = !note || write_note(directory, files[i], &capture->replay.log, note);
    }
    if (!written)
        st_error_set(error, "cannot write %s: %s. Next: choose another path after -o", path, strerror(errno));
    if (directory >= 0)
        close(directory);
    return written;
}

static int run(const st_arguments *arguments, st_error *error)
{
    const char *output = arguments->output;
    if (!(output ? st_check_new_path(output, true, error)
                 : st_fail(error, "repro needs -o DIR. Next: steptrace repro --help")))
        return -1;
    st_origin origin;
    st_capture capture = {0};
    int64_t event = arguments->event;
    bool done = st_origin_open(&origin, arguments->traces[0], arguments->attempt, arguments->step,
                               arguments->rank, error) &&
                choose_event(&origin, &event, error) &&
                st_origin_capture(&origin, event, "_reproducer", &arguments->replay, &capture, error) &&
                check_capture(&capture, error) && write_files(output, &capture, error);
    char *script = st_format("%s/%s", output, files[0]);
    int status =
        done ? st_finish_extract(arguments, &origin,
                                 &(st_extract){.capture = &capture, .output = output, .script = script})
             : -1;
    free(script);
    st_replay_free(&capture.replay);
    st_origin_close(&origin);
    return status;
}

const st_command st_repro_command = {
    .name = "repro",
    .help = "Usage: steptrace repro SOURCE [--step N --rank R --event E] -o DIR [-- CMD]\n\n"
            "Replays a step of a trace or a pack, and writes one operator's call as a script that needs\n"
            "only PyTorch, with its tensors. The script exits with 1 if it shows a fault.\n\n"
            "  --step N, --rank R, --event E\n"
            "                   the operator; by default that of the verdict's first finding\n"
            "  -o DIR           a new directory\n" ST_REPLAY_HELP
            "\nExample:\n  steptrace repro run -o bug && python bug/repro.py\n",
    .options = ST_REPLAY_OPTIONS " step rank event output",
    .takes_command = true,
    .least_traces = 1,
    .most_traces = 1,
    .operands = "a trace or a pack",
    .run = run,
};
