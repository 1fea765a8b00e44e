#include "report/discreet.h"

#include "base/array.h"
#include "base/environment.h"
#include "base/text.h"

#include <ctype.h>
#include <json_visit.h>
#include <stdlib.h>
#include <string.h>

enum {
    SHORTEST_TOKEN = 16,
    SHORTEST_NAMED_SECRET = 6
};

static const char hidden[] = "[hidden]";
static const char word_ends[] = " \t\n\"'`(),;<>{}";

/* A module may be called hf_model, so a prefix alone makes no token. */
static bool is_token(const char *start, size_t length)
{
    size_t longest = 0;
    for (size_t i = 0, run = 0; i < length; i++) {
        run = isalnum((unsigned char)start[i]) ? run + 1 : 0;
        longest = run > longest ? run : longest;
    }
    if (longest < SHORTEST_TOKEN && !memmem(start, length, "://", 3))
        return false;
    char *word = st_format("%.*s", (int)length, start);
    const char *value = strchr(word, '=');
    bool is_secret = st_variable_looks_secret("", word) || (value && st_variable_looks_secret("", value + 1));
    free(word);
    return is_secret;
}

/* Whether the text before a quote ends as in `token = `, `"api_key": ` or `environ["HF_TOKEN"] = `. */
static bool names_secret(const char *text, const char *quote)
{
    const char *end = quote;
    while (end > text && strchr(" =:]\"'", end[-1]))
        end--;
    const char *start = end;
    while (start > text && (isalnum((unsigned char)start[-1]) || start[-1] == '_'))
        start--;
    if (!memchr(end, '=', (size_t)(quote - end)) && !memchr(end, ':', (size_t)(quote - end)))
        return false;
    char *name = st_format("%.*s", (int)(end - start), start);
    bool is_secret = st_variable_looks_secret(name, "");
    free(name);
    return is_secret;
}

static char *without_secrets(const char *text)
{
    char *kept = st_allocate(2 * strlen(text) + 1, 1);
    char *end = kept;
    for (const char *at = text; *at;) {
        bool is_quoted = at > text && strchr("\"'", at[-1]);
        size_t length = is_quoted ? strcspn(at, (char[]){at[-1], '\n', '\0'}) : 0;
        bool is_secret = length >= SHORTEST_NAMED_SECRET && names_secret(text, at - 1);
        if (!is_secret) {
            length = strcspn(at, word_ends);
            is_secret = length >= SHORTEST_NAMED_SECRET && is_token(at, length);
        }
        length += !length;
        end = is_secret ? stpcpy(end, hidden) : mempcpy(end, at, length);
        at += length;
    }
    return kept;
}

char *st_discreet(const char *text)
{
    char *kept = without_secrets(text);
    char *shown = st_allocate(4 * strlen(kept) + 1, 1);
    char *end = shown;
    for (char *rest = kept; rest;) {
        char *line = strsep(&rest, "\n");
        for (char *tab = line; (tab = strchr(tab, '\t'));)
            *tab = ' ';
        char *visible = st_visible(line);
        end = stpcpy(stpcpy(end, visible), rest ? "\n" : "");
        free(visible);
    }
    free(kept);
    return shown;
}

static int make_discreet(json_object *object, int flags, json_object *parent, const char *key, size_t *index,
                         void *context)
{
    (void)flags, (void)parent, (void)key, (void)index, (void)context;
    if (json_object_is_type(object, json_type_string)) {
        char *text = st_discreet(json_object_get_string(object));
        json_object_set_string(object, text);
        free(text);
    }
    return JSON_C_VISIT_RETURN_CONTINUE;
}

void st_write_discreetly(FILE *to, json_object *object)
{
    json_c_visit(object, 0, make_discreet, NULL);
    const char *json = json_object_to_json_string_ext(object, JSON_C_TO_STRING_NOSLASHESCAPE);
    for (size_t plain; *json; json += plain + (json[plain] != '\0')) {
        plain = strcspn(json, "<");
        fwrite(json, 1, plain, to);
        fputs(json[plain] ? "\\u003c" : "", to);
    }
    json_object_put(object);
}
