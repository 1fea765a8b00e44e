#include "base/text.h"

#include "base/array.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool status_is_shown;

size_t st_next_character(const char *text, int32_t *code)
{
    static const int32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    size_t size = *bytes >= 0xf8 ? 1 : *bytes >= 0xf0 ? 4 : *bytes >= 0xe0 ? 3 : *bytes >= 0xc0 ? 2 : 1;
    *code = *bytes < 0x80 ? *bytes : -1;
    if (size == 1)
        return 1;
    int32_t value = *bytes & (0x7f >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 1;
        value = value << 6 | (bytes[i] & 0x3f);
    }
    if (value < least[size] || value > 0x10ffff || (value >= 0xd800 && value < 0xe000))
        return 1;
    *code = value;
    return size;
}

bool st_is_control(int32_t code)
{
    static const int32_t ranges[][2] = {
        {0, 0x1f},        {0x7f, 0x9f},                       /* C0 and C1 */
        {0x61c, 0x61c},   {0x200e, 0x200f}, {0x2066, 0x2069}, /* writing direction */
        {0x2028, 0x202e},                                     /* that, and line breaks */
        {0xfffe, 0xffff},                                     /* not allowed in XML */
    };
    for (size_t i = 0; i < ST_COUNT(ranges); i++)
        if (code >= ranges[i][0] && code <= ranges[i][1])
            return true;
    return false;
}

char *st_visible(const char *text)
{
    char *shown = st_allocate(4 * strlen(text) + 1, 1);
    char *end = shown;
    bool has_begun = false;
    for (size_t size; *text; text += size) {
        int32_t code;
        size = st_next_character(text, &code);
        /* GitHub's runner obeys a line that begins with "::", or that holds "##[". */
        bool is_order = strncmp(text, "##[", 3) == 0 || (!has_begun && strncmp(text, "::", 2) == 0);
        has_begun |= code > ' ' && code < 0x7f;
        if (code == '\n')
            end = stpcpy(end, "\\n");
        else if (code < 0 || is_order)
            end += sprintf(end, "\\x%02x", (unsigned char)*text);
        else if (st_is_control(code))
            end += sprintf(end, code < 0x100 ? "\\x%02x" : "\\u%04x", (unsigned)code);
        else
            end = mempcpy(end, text, size);
    }
    return shown;
}

bool st_is_terminal(FILE *stream)
{
    const char *kind = getenv("TERM");
    return isatty(fileno(stream)) && !(kind && strcmp(kind, "dumb") == 0);
}

void st_status_line(const char *text)
{
    if (text || status_is_shown)
        fprintf(stderr, "\r%s\033[K", text ? text : "");
    status_is_shown = text != NULL;
}

static void print_line(FILE *to, const char *before, const char *after, const char *format, va_list arguments)
{
    char *text = NULL;
    st_need(vasprintf(&text, format, arguments) >= 0);
    char *line = st_visible(text);
    st_status_line(NULL);
    fprintf(to, "%s%s%s\n", before, line, after);
    free(line);
    free(text);
}

void st_line(FILE *to, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(to, "", "", format, arguments);
    va_end(arguments);
}

void st_heading(FILE *to, st_tone tone, const char *format, ...)
{
    static const char *const colours[] = {"\033[1m", "\033[1;32m", "\033[1;33m", "\033[1;31m"};
    const char *no_colour = getenv("NO_COLOR");
    bool coloured = st_is_terminal(to) && !(no_colour && *no_colour);
    va_list arguments;
    va_start(arguments, format);
    print_line(to, coloured ? colours[tone] : "", coloured ? "\033[0m" : "", format, arguments);
    va_end(arguments);
}

void st_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, "steptrace: ", "", format, arguments);
    va_end(arguments);
}

static void quote_word(FILE *to, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=./:,@%";
    if (*word && word[strspn(word, plain)] == '\0') {
        fputs(word, to);
        return;
    }
    fputc('\'', to);
    for (; *word; word++)
        *word == '\'' ? fputs("'\\''", to) : fputc(*word, to);
    fputc('\'', to);
}

char *st_quote(const char *const *words)
{
    char *text = NULL;
    size_t size = 0;
    FILE *to = open_memstream(&text, &size);
    st_need(to != NULL);
    for (size_t i = 0; words[i]; i++) {
        fputs(i ? " " : "", to);
        quote_word(to, words[i]);
    }
    st_need(fclose(to) == 0);
    return text;
}

st_word st_quote_path(const char *path)
{
    st_word word;
    char *quoted = st_quote((const char *[]){path, NULL});
    snprintf(word.text, sizeof word.text, "%s", quoted);
    free(quoted);
    return word;
}

st_short st_show_size(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (uint64_t rest = bytes; rest >= 1024; rest /= 1024)
        unit++;
    double size = (double)bytes / (double)((uint64_t)1 << 10 * unit);
    st_short shown;
    snprintf(shown.text, sizeof shown.text, "%.*f %s", unit && size < 100, size, units[unit]);
    return shown;
}

st_short st_show_duration(double seconds)
{
    st_short shown;
    if (seconds < 120)
        snprintf(shown.text, sizeof shown.text, "%.0f s", seconds < 1 ? 1 : seconds);
    else if (seconds < 7200)
        snprintf(shown.text, sizeof shown.text, "%.0f min", seconds / 60);
    else
        snprintf(shown.text, sizeof shown.text, "%.0f h", seconds / 3600);
    return shown;
}

st_short st_show_list(const int64_t *numbers, size_t count)
{
    st_short shown = {"["};
    size_t used = 1;
    for (size_t i = 0; i < count && used < sizeof shown.text - 32; i++)
        used += (size_t)sprintf(shown.text + used, "%s%" PRId64, i ? ", " : "", numbers[i]);
    shown.text[used] = ']';
    return shown;
}

st_short st_show_ranks(const int64_t *ranks, size_t count)
{
    st_short shown;
    size_t length = (size_t)sprintf(shown.text, count == 1 ? "rank" : "ranks");
    for (size_t i = 0, last = 0; i < count; i = ++last) {
        if (length > sizeof shown.text / 2) {
            sprintf(shown.text + length, " and %zu more", count - i);
            break;
        }
        while (last + 1 < count && ranks[last + 1] == ranks[last] + 1)
            last++;
        length += (size_t)sprintf(shown.text + length, "%s %" PRId64, i ? "," : "", ranks[i]);
        if (last > i)
            length += (size_t)sprintf(shown.text + length, "-%" PRId64, ranks[last]);
    }
    return shown;
}
