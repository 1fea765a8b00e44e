#include "base/secrets.h"

#include "base/environment.h"
#include "base/text.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"

enum {
    SHORTEST_SECRET = 8, /* anything shorter turns up in text by chance */
    SHORTEST_PART = 16
};

/* The spellings of a value. Its parts follow. */
enum {
    AS_IT_IS,
    AS_JSON,
    AS_URL,
    PASSWORD,
    FIRST_PART
};

typedef struct secret {
    const struct secret *next;
    char *marker;
    size_t size;
    char text[];
} secret;

static _Atomic(const secret *) known;

/* A number is left alone, since it would be found inside other numbers. */
static void remember(const char *name, int form, const char *text, size_t size)
{
    if (size < SHORTEST_SECRET || strspn(text, DIGITS ".+-e") >= size)
        return;
    secret *made = calloc(1, sizeof *made + size + 1);
    if (!made || asprintf(&made->marker, form ? ST_HIDDEN "%s#%d]" : ST_HIDDEN "%s]", name, form) < 0) {
        free(made);
        return;
    }
    memcpy(made->text, text, size);
    made->size = size;
    made->next = known;
    known = made;
}

static void spell_for_json(FILE *to, const char *text)
{
    static const char special[] = "\"\\\n\r\t";
    for (size_t size; *text; text += size) {
        int32_t code;
        size = st_next_character(text, &code);
        const char *found = strchr(special, *text);
        if (found)
            fprintf(to, "\\%c", "\"\\nrt"[found - special]);
        else if (code > 0xffff)
            fprintf(to, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
        else if (code < ' ' || code > '~') /* Python takes a stray byte for a surrogate */
            fprintf(to, "\\u%04x", code < 0 ? 0xdc00 + (unsigned char)*text : code);
        else
            fputc(code, to);
    }
}

static void spell_for_url(FILE *to, const char *text)
{
    for (; *text; text++)
        fprintf(to, strchr(UPPER LOWER DIGITS "_.-~", *text) ? "%c" : "%%%02X", (unsigned char)*text);
}

static void remember_spelling(const char *name, int form, const char *value,
                              void (*spell)(FILE *, const char *))
{
    char *text = NULL;
    size_t size = 0;
    FILE *to = open_memstream(&text, &size);
    if (!to)
        return;
    spell(to, value);
    if (fclose(to) == 0 && strcmp(text, value) != 0)
        remember(name, form, text, size);
    free(text);
}

/* As in scheme://user:password@host, or in Server=db;Password=word. */
static void remember_password(const char *name, const char *value)
{
    const char *login = strstr(value, "://");
    const char *colon = login ? strchr(login + 3, ':') : NULL;
    const char *end = colon ? memrchr(colon, '@', strcspn(colon, "/ ")) : NULL;
    const char *assigned = st_assigned_secret(value);
    if (end)
        remember(name, PASSWORD, colon + 1, (size_t)(end - colon - 1));
    else if (assigned && strcspn(assigned, "\"';&, ") < strlen(value))
        remember(name, PASSWORD, assigned, strcspn(assigned, "\"';&, "));
}

/* Such as a token after "Bearer", a URL's signature, or a line of a key. */
static void remember_parts(const char *name, const char *value)
{
    int form = FIRST_PART;
    for (const char *at = value; *at; at += *at != '\0') {
        size_t size = strspn(at, UPPER LOWER DIGITS "_");
        if (size >= SHORTEST_PART && size < strlen(value) && strcspn(at, DIGITS) < size)
            remember(name, form++, at, size);
        at += size;
    }
}

static void learn_pair(const char *pair, size_t size)
{
    char *name = strndup(pair, size);
    char *value = name ? strchr(name, '=') : NULL;
    if (value)
        *value++ = '\0';
    if (value && st_variable_is_worth_hiding(name, value)) {
        remember_parts(name, value);
        remember_password(name, value);
        remember_spelling(name, AS_URL, value, spell_for_url);
        remember_spelling(name, AS_JSON, value, spell_for_json);
        remember(name, AS_IT_IS, value, strlen(value));
    }
    free(name);
}

static void learn_once(const char *pair)
{
    static st_map seen;
    size_t size = strlen(pair);
    uint64_t hash = st_hash(pair, size, 0);
    if (st_map_get(&seen, hash) == ST_NONE && st_map_set(&seen, hash, 0))
        learn_pair(pair, size);
}

/* A careful job takes a token out of its environment once it has read it. */
static void learn_original(void)
{
    FILE *file = fopen("/proc/self/environ", "re");
    char *pair = NULL;
    size_t capacity = 0;
    while (file && getdelim(&pair, &capacity, '\0', file) > 0)
        learn_once(pair);
    free(pair);
    if (file)
        fclose(file);
}

void st_secrets_learn(void)
{
    static uint64_t before; /* setenv makes a new string for a new value */
    size_t count = 0;
    while (environ && environ[count])
        count++;
    uint64_t now = st_hash(environ, count * sizeof *environ, 0);
    if (!before)
        learn_original();
    for (size_t i = 0; now != before && environ && environ[i]; i++)
        learn_once(environ[i]);
    before = now;
}

void st_secrets_learn_assignments(const char *word)
{
    for (const char *at = word; *at; at += strcspn(at, " ;"), at += *at != '\0') {
        int length = (int)strspn(at, UPPER DIGITS "_");
        if (!length || at[length] != '=')
            continue;
        const char *value = at + length + 1;
        bool is_quoted = *value == '\'' || *value == '"';
        size_t size = is_quoted ? strcspn(value + 1, (char[]){*value, '\0'}) : strcspn(value, " ;");
        char *pair = st_format("%.*s=%.*s", length, at, (int)size, value + is_quoted);
        if (value[is_quoted] != '$')
            learn_once(pair);
        free(pair);
    }
}

/* The first secret in the text, and of those that start there the longest. */
static const secret *find(const char *text, size_t size, size_t *offset)
{
    const secret *first = NULL;
    *offset = size;
    for (const secret *each = known; each; each = each->next) {
        size_t reach = *offset + each->size < size ? *offset + each->size : size;
        const char *at = memmem(text, reach, each->text, each->size);
        if (at && (!first || at < text + *offset || each->size > first->size)) {
            first = each;
            *offset = (size_t)(at - text);
        }
    }
    return first;
}

bool st_holds_secret(const char *text, size_t size)
{
    size_t offset;
    return size >= SHORTEST_SECRET && find(text, size, &offset);
}

char *st_conceal(const char *text, size_t size)
{
    char *result = NULL;
    size_t length;
    FILE *to = open_memstream(&result, &length);
    if (!to)
        return NULL;
    for (const char *end = text + size; text < end;) {
        size_t offset;
        const secret *found = find(text, (size_t)(end - text), &offset);
        fwrite(text, 1, offset, to);
        fputs(found ? found->marker : "", to);
        text += offset + (found ? found->size : 0);
    }
    bool is_whole = !ferror(to);
    if (fclose(to) == 0 && is_whole)
        return result;
    free(result);
    return NULL;
}

st_string st_log_intern_concealed(st_log *log, const char *text)
{
    if (!text || !known || !st_holds_secret(text, strlen(text)))
        return st_log_intern(log, text);
    char *concealed = st_conceal(text, strlen(text));
    log->exhausted |= !concealed;
    st_string string = st_log_intern(log, concealed);
    free(concealed);
    return string;
}

void st_log_add_concealed(st_log *log, uint16_t role, const char *name, const char *text)
{
    char *concealed = st_conceal(text, strlen(text));
    log->exhausted |= !concealed;
    st_log_add_text(log, role, name, concealed ? concealed : "");
    free(concealed);
}

char *st_concealed(char *text)
{
    char *concealed = st_conceal(text, strlen(text));
    st_need(concealed != NULL);
    free(text);
    return concealed;
}

static const secret *marked(const char *text)
{
    const secret *each = known;
    while (each && strncmp(text, each->marker, strlen(each->marker)) != 0)
        each = each->next;
    return each;
}

char *st_revealed(char *text)
{
    for (char *at = text; at && (at = strstr(at, ST_HIDDEN));) {
        const secret *found = marked(at);
        if (!found) {
            at++;
            continue;
        }
        size_t before = (size_t)(at - text);
        char *longer = st_format("%.*s%s%s", (int)before, text, found->text, at + strlen(found->marker));
        free(text);
        text = longer;
        at = text + before + found->size;
    }
    return text;
}
