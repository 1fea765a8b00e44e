#include "base/progress.h"

#include "base/files.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static const double QUIET_SECONDS = 1, REDRAW_SECONDS = 0.25, PLAIN_SECONDS = 30;

static st_progress *outermost;

static double seconds(int64_t from, int64_t to)
{
    return (double)(to - from) / ST_SECOND;
}

void st_progress_begin(st_progress *progress, double total, const char *format, ...)
{
    int64_t now = st_steady_time();
    *progress = (st_progress){.total = total, .began = now, .advanced = now, .shown = now};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(progress->label.text, sizeof progress->label.text, format, arguments);
    va_end(arguments);
    if (!outermost)
        outermost = progress;
}

/* Makes no promise where there is no estimate, or it has run out. */
static st_short describe(const st_progress *progress, int64_t now)
{
    double spent = seconds(progress->began, now);
    double pace =
        progress->done > 0 ? seconds(progress->began, progress->advanced) / progress->done : progress->pace;
    double left = pace * (progress->total - progress->done) - seconds(progress->advanced, now);
    left = progress->deadline ? fmin(left, seconds(now, progress->deadline)) : left;
    st_short line;
    if (left > 0)
        snprintf(line.text, sizeof line.text, "%.120s: %.0f%%, about %.20s left", progress->label.text,
                 floor(100 * spent / (spent + left)), st_show_duration(left).text);
    else
        snprintf(line.text, sizeof line.text, "%.120s: %.20s so far", progress->label.text,
                 st_show_duration(spent).text);
    return line;
}

/* A line that wraps cannot be redrawn, so its beginning gives way to the time. */
static void draw(const char *text)
{
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    char *line = st_visible(text);
    const char *start = line;
    for (int32_t code; window.ws_col && strlen(start) >= window.ws_col;)
        start += st_next_character(start, &code);
    st_status_line(start);
    free(line);
}

void st_progress_update(st_progress *progress, double done)
{
    if (done != progress->done) {
        progress->done = done;
        progress->advanced = st_steady_time();
    }
    st_progress_tick();
}

void st_progress_tick(void)
{
    int64_t now = st_steady_time();
    if (!outermost || seconds(outermost->began, now) < QUIET_SECONDS ||
        seconds(outermost->shown, now) < REDRAW_SECONDS)
        return;
    bool has_terminal = st_is_terminal(stderr);
    if (!has_terminal && seconds(outermost->shown, now) < PLAIN_SECONDS)
        return;
    outermost->shown = now;
    if (has_terminal)
        draw(describe(outermost, now).text);
    else
        st_say("%s", describe(outermost, now).text);
}

void st_progress_end(st_progress *progress)
{
    if (progress != outermost)
        return;
    outermost = NULL;
    st_status_line(NULL);
}
