#include "report/summary.h"

#include "report/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    LONGEST_LINE = 2000,
    MOST_LINES = 200 /* GitHub drops a summary of over 1 MiB */
};

/* A summary in words, all of them visible. */
typedef struct {
    const st_ci_summary *summary;
    const st_finding *cause; /* or NULL */
    char *subject, *gist, *text;
} wording;

static char *place_of(const st_finding *cause)
{
    return cause->rank < 0 ? st_format("step %" PRId64, cause->step)
                           : st_format("step %" PRId64 ", rank %" PRId64, cause->step, cause->rank);
}

static char *describe_cause(const st_finding *cause)
{
    char *place = place_of(cause);
    const char *what = cause->kernel ? cause->kernel : cause->op ? cause->op : cause->tensor;
    char *line = cause->source.file ? st_format(" at %s:%d", cause->source.file, cause->source.line) : NULL;
    char *text = st_format("%s in %s%s%.300s%s", cause->kind, place, what ? ": " : "", what ? what : "",
                           line ? line : "");
    free(place);
    free(line);
    return text;
}

static char *gist_of(const st_ci_summary *summary, const st_finding *cause)
{
    const char *reason = summary->verdict ? summary->verdict->reason : summary->failure;
    char *described = cause ? describe_cause(cause) : NULL;
    char *gist = st_visible(summary->headline ? summary->headline
                            : described       ? described
                            : reason          ? reason
                                              : "");
    free(described);
    return gist;
}

static char *text_of(const st_ci_summary *summary)
{
    char *text = NULL;
    size_t size = 0;
    FILE *to = open_memstream(&text, &size);
    st_need(to != NULL);
    if (summary->headline)
        st_line(to, "%s", summary->headline);
    if (summary->verdict)
        st_print_verdict(to, summary->verdict);
    else
        st_line(to, "%s", summary->failure);
    st_need(fclose(to) == 0);
    return text;
}

static void put_xml(FILE *to, const char *before, const char *visible, const char *after)
{
    fputs(before, to);
    st_print_markup_text(to, visible);
    fputs(after, to);
}

static void put_test_case(FILE *to, const wording *words, const char *outcome)
{
    const st_ci_summary *summary = words->summary;
    fprintf(to, "    <testcase classname=\"steptrace.%s\" time=\"%.3f\"", summary->command, summary->seconds);
    put_xml(to, " name=\"", words->subject, "\"");
    if (words->cause && words->cause->source.file) {
        char *file = st_visible(words->cause->source.file);
        put_xml(to, " file=\"", file, "\"");
        fprintf(to, " line=\"%d\"", words->cause->source.line);
        free(file);
    }
    fprintf(to, ">\n      <%s", outcome);
    if (!summary->verdict || summary->verdict->conclusion != ST_CLEAN)
        put_xml(to, " message=\"", words->gist, "\"");
    if (words->cause)
        fprintf(to, " type=\"%s\"", words->cause->kind);
    put_xml(to, ">", words->text, "");
    fprintf(to, "</%s>\n    </testcase>\n", outcome);
}

static void put_junit(FILE *to, const wording *words)
{
    static const char *const outcomes[] = {"system-out", "failure", "skipped"};
    const st_verdict *verdict = words->summary->verdict;
    fprintf(to,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
            "  <testsuite name=\"steptrace\" tests=\"1\" failures=\"%d\" skipped=\"%d\" errors=\"%d\" "
            "time=\"%.3f\">\n",
            verdict && verdict->conclusion == ST_FOUND, verdict && verdict->conclusion == ST_INCONCLUSIVE,
            !verdict, words->summary->seconds);
    put_test_case(to, words, verdict ? outcomes[verdict->conclusion] : "error");
    fputs("  </testsuite>\n</testsuites>\n", to);
}

/* How much of a visible line is shown. It ends between two characters. */
static int shown_length(const char *line)
{
    size_t length = strcspn(line, "\n");
    if (length > LONGEST_LINE)
        for (length = LONGEST_LINE; (line[length] & 0xc0) == 0x80;)
            length--;
    return (int)length;
}

/* More backticks than `text` has in a row. */
static void put_fence(FILE *to, const char *text, size_t least)
{
    for (; (text = strchr(text, '`')); text += strspn(text, "`"))
        least = strspn(text, "`") >= least ? strspn(text, "`") + 1 : least;
    for (size_t i = 0; i < least && i <= LONGEST_LINE; i++)
        fputc('`', to);
}

/* Only as code is text safe from links, mentions and emoji, which backslashes do not prevent. */
static void put_item(FILE *to, const char *label, const char *text)
{
    if (!text || !*text)
        return;
    char *visible = st_visible(text);
    fprintf(to, "- **%s:** ", label);
    put_fence(to, visible, 1);
    fprintf(to, " %.*s ", shown_length(visible), visible);
    put_fence(to, visible, 1);
    fputc('\n', to);
    free(visible);
}

static void put_cause(FILE *to, const st_finding *cause)
{
    put_item(to, "Kernel", cause->kernel);
    put_item(to, "Operator", cause->op);
    put_item(to, "Tensor", cause->tensor);
    if (!cause->source.file)
        return;
    char *line = st_format("%s:%d", cause->source.file, cause->source.line);
    put_item(to, "Line", line);
    put_item(to, "Code", cause->source.code);
    free(line);
}

static void put_block(FILE *to, const char *text)
{
    put_fence(to, text, 3);
    fputs("text\n", to);
    const char *line = text;
    for (int i = 0; *line && i < MOST_LINES; i++, line = strchr(line, '\n') + 1)
        fprintf(to, "%.*s%s\n", shown_length(line), line, line[shown_length(line)] == '\n' ? "" : "...");
    fputs(*line ? "...\n" : "", to);
    put_fence(to, text, 3);
    fputc('\n', to);
}

static void put_markdown(FILE *to, const wording *words)
{
    const st_ci_summary *summary = words->summary;
    char *place = words->cause ? place_of(words->cause) : NULL;
    fprintf(to, "\n## steptrace %s: %s%s%s\n\n", summary->command,
            summary->verdict ? st_conclusion_name(summary->verdict->conclusion) : "error",
            place ? " in " : "", place ? place : "");
    free(place);
    put_item(to, "Result", summary->headline);
    if (words->cause)
        put_cause(to, words->cause);
    put_item(to, "Examined", summary->subject);
    fputc('\n', to);
    put_block(to, words->text);
}

/* Without `put`, this only opens the file. */
static bool write_file(const char *path, const char *mode, void (*put)(FILE *, const wording *),
                       const wording *words, st_error *error)
{
    if (!path)
        return true;
    FILE *to = fopen(path, mode);
    if (to && put)
        put(to, words);
    bool has_failed = !to || ferror(to);
    if ((to && fclose(to) != 0) || has_failed)
        return st_fail(error, "cannot write %s: %s. Next: name a file in a directory that you can write to",
                       path, strerror(errno));
    return true;
}

static bool holds_other_than_xml(const char *path)
{
    struct stat about;
    FILE *from = stat(path, &about) == 0 && S_ISREG(about.st_mode) ? fopen(path, "re") : NULL;
    if (!from)
        return false;
    char start[256] = "";
    size_t size = fread(start, 1, sizeof start - 1, from);
    fclose(from);
    return size && !(start[0] == '<' && strstr(start, "<testsuite"));
}

bool st_summary_prepare(const st_summary_files *files, st_error *error)
{
    if (files->junit && files->markdown && strcmp(files->junit, files->markdown) == 0)
        return st_fail(error, "--junit and --markdown both name %s. Next: give each its own file",
                       files->junit);
    if (files->junit && holds_other_than_xml(files->junit))
        return st_fail(error, "%s exists, and is not a JUnit file. Next: give --junit another name",
                       files->junit);
    return write_file(files->markdown, "ae", NULL, NULL, error) &&
           write_file(files->junit, "we", NULL, NULL, error);
}

bool st_summary_write(const st_summary_files *files, const st_ci_summary *summary, st_error *error)
{
    const st_verdict *verdict = summary->verdict;
    bool has_cause = verdict && verdict->conclusion == ST_FOUND && verdict->findings.count;
    wording words = {.summary = summary, .cause = has_cause ? verdict->findings.items : NULL};
    words.subject = st_visible(summary->subject);
    words.gist = gist_of(summary, words.cause);
    words.text = text_of(summary);
    bool written = write_file(files->junit, "we", put_junit, &words, error) &&
                   write_file(files->markdown, "ae", put_markdown, &words, error);
    free(words.subject);
    free(words.gist);
    free(words.text);
    return written;
}
