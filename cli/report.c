#include "base/steps.h"
#include "base/text.h"
#include "bisect/damaged.h"
#include "cli/cli.h"
#include "report/page.h"
#include "report/perfetto.h"
#include "report/written.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
    const char *format, *steps;
} own;

static bool is_format(const char *text)
{
    return strcmp(text, "html") == 0 || strcmp(text, "perfetto") == 0;
}

static const char *format_of(const char *path)
{
    bool is_timeline =
        fnmatch("*.@(json|pftrace|perfetto|perfetto-trace|trace)", path, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
    return own.format ? own.format : is_timeline ? "perfetto" : "html";
}

static bool may_replace(const char *path, st_error *error)
{
    struct stat status;
    if (lstat(path, &status) != 0 || (S_ISREG(status.st_mode) && status.st_size == 0))
        return true;
    char start[128] = "";
    int file = S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    bool is_report =
        file >= 0 && read(file, start, sizeof start - 1) > 0 && strstr(start, "\"" ST_REPORT_MARK "\"");
    if (file >= 0)
        close(file);
    return is_report ||
           st_fail(error, "%s is not an earlier report, and was not overwritten. Next: give -o a new file",
                   path);
}

static bool cannot_write(const char *path, st_error *error)
{
    return st_fail(error, "cannot write %s: %s. Next: give -o another file", path, strerror(errno));
}

static bool check_arguments(const st_arguments *arguments, st_error *error)
{
    if (!arguments->output)
        return st_fail(error, "report needs -o FILE. Next: steptrace report --help");
    if (own.steps && strcmp(format_of(arguments->output), "html") == 0)
        return st_fail(error, "--steps is for a Perfetto export, and the page shows all. Next: leave it out");
    return may_replace(arguments->output, error);
}

/* The file appears whole, so a failure leaves an earlier report as it was. */
static bool write_report(const st_written_report *report, const st_story *story, st_error *error)
{
    st_path partial;
    FILE *file = st_path_set(partial, "%s.%d.partial", report->path, getpid()) ? fopen(partial, "wxe") : NULL;
    if (!file)
        return cannot_write(report->path, error);
    bool made = report->steps ? st_perfetto_write(file, story, report->steps, error)
                              : st_page_write(file, story, error);
    bool is_whole = !ferror(file);
    is_whole &= fclose(file) == 0;
    made = made && ((is_whole && rename(partial, report->path) == 0) || cannot_write(report->path, error));
    unlink(partial);
    return made;
}

static bool tell(const st_arguments *arguments, const st_story *story, st_error *error)
{
    const char *format = format_of(arguments->output);
    char *usual = strcmp(format, "perfetto") == 0 ? st_perfetto_usual_steps(story) : NULL;
    st_written_report report = {arguments->output, format, own.steps ? own.steps : usual, &story->saved};
    bool written = write_report(&report, story, error);
    if (written)
        st_print_written_report(&report, arguments->reporter == &st_json_reporter);
    free(usual);
    return written;
}

static int run(const st_arguments *arguments, st_error *error)
{
    st_trace traces[2] = {0};
    st_story story = {0};
    bool has_two = arguments->trace_count == 2;
    bool done = check_arguments(arguments, error) && st_open_argument(&traces[0], arguments, 0, error) &&
                (!has_two || st_open_argument(&traces[1], arguments, 1, error));
    traces[0].tolerates_damage = traces[1].tolerates_damage =
        done && strcmp(format_of(arguments->output), "html") == 0;
    done = done && st_story_read(&story, &traces[has_two], has_two ? traces : NULL, error);
    for (size_t i = 0; done && i < ST_COUNT(traces); i++) {
        st_note_damage(&story.saved.verdict, &traces[i]);
        if (traces[i].damage.count)
            st_say("%s, so the page has a gap", traces[i].damage.items[0].message);
    }
    done = done && tell(arguments, &story, error);
    st_story_free(&story);
    st_trace_close(&traces[0]);
    st_trace_close(&traces[1]);
    return done ? ST_EXIT_OK : -1;
}

const st_command st_report_command = {
    .name = "report",
    .help = "Usage: steptrace report DIR -o FILE [OPTIONS]\n"
            "       steptrace report GOOD BAD -o FILE [OPTIONS]\n\n"
            "Writes one HTML file that works offline, or a timeline for Perfetto. It runs nothing: it\n"
            "shows the verdict that bisect left in the trace, or else what the records alone say.\n\n"
            "  -o FILE          where to write; only an earlier report is replaced\n"
            "  --format FORMAT  html or perfetto; by default perfetto if FILE ends in .json or .pftrace\n"
            "  --steps STEPS    for Perfetto, such as 10-12,20 or all; by default, of a long run,\n"
            "                   those around the cause and the symptom\n" ST_ATTEMPT_HELP
            "  --json           print one JSON object\n\n"
            "Example:\n"
            "  steptrace bisect run\n"
            "  steptrace report run -o report.html\n",
    .options = "output json attempt",
    .own = (const st_option[]){{"format", ST_TAKES_TEXT, &own.format, "html or perfetto", is_format},
                               {"steps", ST_TAKES_TEXT, &own.steps, "steps such as 14, 10-12,20 or all",
                                st_steps_valid},
                               {0}},
    .least_traces = 1,
    .most_traces = 2,
    .run = run,
};
