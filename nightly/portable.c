#include "nightly/portable.h"

#include "base/environment.h"
#include "base/secrets.h"
#include "nightly/git.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ELIDED "..."
#define PHRASE_ENDS " \t\n'\""
#define TOKEN_ENDS PHRASE_ENDS "=,:;<>"

/* From `directory` up to `root`, as in "../../". */
static char *way_up(const char *root, const char *directory)
{
    const char *below = st_path_inside(directory, root);
    char *way = st_allocate(3 * strlen(directory) + 1, 1);
    char *end = way;
    for (const char *at = below && *below ? below : NULL; at; at = strchr(at + 1, '/'))
        end = stpcpy(end, "../");
    return way;
}

char *st_portable_path(const char *root, const char *directory, const char *path)
{
    const char *installed = strstr(path, "-packages/");
    if (installed && fnmatch("?(*/)@(site|dist)-packages/*", path, FNM_EXTMATCH) == 0)
        return st_format(ELIDED "%s", strchr(installed, '/'));
    if (path[0] != '/')
        return st_format("%s", path);
    const char *below = st_path_inside(path, directory);
    if (below)
        return st_format("%s", *below ? below : ".");
    const char *inside = st_path_inside(directory, root) ? st_path_inside(path, root) : NULL;
    char *way = way_up(root, directory);
    char *portable = inside ? st_format("%s%s", way, inside) : st_format(ELIDED "%s", strrchr(path, '/'));
    free(way);
    return portable;
}

/* `name` is the option or variable that the value follows, or "". */
static bool is_private(const char *name, const char *value)
{
    char *spelled = st_format("%s", name + strspn(name, "-"));
    for (char *dash = spelled; (dash = strpbrk(dash, "-."));)
        *dash = '_';
    bool is = st_variable_looks_secret(spelled, value) || strstr(value, ST_HIDDEN) ||
              fnmatch("+([a-z0-9])://*", value, FNM_EXTMATCH) == 0 ||
              fnmatch("?(*_)@(addr|address|host|hosts|hostname|endpoint|ip|nodelist)", spelled,
                      FNM_EXTMATCH | FNM_CASEFOLD) == 0;
    free(spelled);
    return is && value[0] != '-';
}

/* Returns how much of the text it took. The checkout's own path may hold any character. */
static size_t put_token(FILE *to, const char *root, const char *directory, const char *name, const char *text)
{
    char *phrase = strndup(text, strcspn(text, PHRASE_ENDS));
    size_t length = strlen(phrase);
    size_t known = st_path_inside(text, directory) ? strlen(directory)
                   : st_path_inside(text, root)    ? strlen(root)
                                                   : 0;
    bool starts_option = phrase[0] == '-' && strchr(phrase, '=');
    if (!starts_option && is_private(name, phrase)) {
        fputs(ELIDED, to);
    } else {
        length = known + strcspn(text + known, TOKEN_ENDS);
        char *token = strndup(text, length);
        char *portable = st_portable_path(root, directory, token);
        fputs(portable, to);
        free(portable);
        free(token);
    }
    free(phrase);
    return length;
}

/* A word may be a whole command line, as after `sh -c`. `name` lasts from one word to the next. */
static char *portable_word(const char *root, const char *directory, const char *word, char **name)
{
    char *result = NULL;
    size_t size;
    FILE *to = open_memstream(&result, &size);
    st_need(to);
    for (const char *at = word; *at;) {
        if (strchr(TOKEN_ENDS, *at)) {
            fputc(*at++, to);
            continue;
        }
        size_t length = put_token(to, root, directory, *name, at);
        free(*name);
        *name = st_format("%.*s", at[0] == '-' || at[length] == '=' ? (int)length : 0, at);
        at += length;
    }
    fclose(to);
    return result;
}

st_strings st_portable_command(const char *root, const char *directory, char *const *command)
{
    st_strings words = {0};
    char *name = st_format("%s", "");
    for (; *command; command++) {
        char *word = st_concealed(st_format("%s", *command));
        bool is_path = word[0] == '/' && access(word, F_OK) == 0 && !is_private(name, word);
        ST_ADD(words, is_path ? st_portable_path(root, directory, word)
                              : portable_word(root, directory, word, &name));
        free(word);
        name[is_path ? 0 : strlen(name)] = '\0';
    }
    ST_ADD(words, NULL);
    free(name);
    return words;
}

bool st_command_is_private(char *const *command)
{
    st_strings words = st_portable_command("/", "/", command);
    bool is = false;
    for (char **word = words.items; *word; word++)
        is |= fnmatch("*" ELIDED "?([!/]*)", *word, FNM_EXTMATCH) == 0;
    st_strings_free(&words);
    return is;
}

static void source_to_root(st_source *source, const char *root, const char *directory)
{
    if (!source->file || (!directory && source->file[0] != '/') ||
        strncmp(source->file, ELIDED, strlen(ELIDED)) == 0)
        return;
    directory = directory ? directory : root;
    const char *rest = source->file;
    const char *end = directory + strlen(directory);
    for (; strncmp(rest, "../", 3) == 0 && end > directory; rest += 3)
        end = memrchr(directory, '/', (size_t)(end - directory));
    char *whole = rest[0] == '/' ? st_format("%s", rest)
                                 : st_format("%.*s/%s", (int)(end - directory), directory, rest);
    const char *inside = st_path_inside(whole, root);
    if (inside) {
        free(source->file);
        source->file = st_format("%s", inside);
    }
    free(whole);
}

void st_verdict_to_root(st_verdict *verdict, const char *root, const char *directory)
{
    source_to_root(&verdict->symptom.source, root, directory);
    for (size_t i = 0; i < verdict->findings.count; i++)
        source_to_root(&verdict->findings.items[i].source, root, directory);
}
