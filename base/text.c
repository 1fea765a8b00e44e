#include "base/text.h"

#include "base/array.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static void print_line(FILE *to, const char *prefix, const char *format, va_list arguments)
{
    char *text = NULL;
    st_need(vasprintf(&text, format, arguments) >= 0);
    char *line = st_allocate(4 * strlen(text) + 1, 1);
    char *end = line;
    for (const unsigned char *at = (unsigned char *)text; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) /* the C1 controls, in UTF-8 */
            end += sprintf(end, "\\x%02x", *++at);
        else if (*at == '\n')
            end += sprintf(end, "\\n");
        else if (*at < ' ' || *at == 0x7f)
            end += sprintf(end, "\\x%02x", *at);
        else
            *end++ = (char)*at;
    }
    fprintf(to, "%s%s\n", prefix, line);
    free(line);
    free(text);
}

void st_line(FILE *to, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(to, "", format, arguments);
    va_end(arguments);
}

void st_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, "steptrace: ", format, arguments);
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
