#include "bisect/evidence.h"

#include "base/files.h"
#include "base/secrets.h"
#include "base/value.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define BOM "\xef\xbb\xbf"

enum {
    LINES_AROUND = 4,
    LONGEST_LINE = 240
};

void st_copy_without_data(st_log *log, const st_log *from, const st_entry *entry)
{
    st_log without_blobs = *from;
    without_blobs.blob_index = (st_map){0};
    st_log_copy_entry(log, &without_blobs, entry);
    ST_EACH_VALUE (value, from, entry) {
        char *text = entry->kind == STEPTRACE_SETTINGS && value->role == STEPTRACE_SETTING
                         ? st_value_bytes(from, value)
                         : NULL;
        if (text)
            st_log_add_bytes(log, value->summary.digest, text,
                             st_log_blob(from, value->summary.digest)->size);
        free(text);
    }
    st_need(!log->exhausted);
}

static bool is_evidence(const st_entry *entry)
{
    return entry->kind == STEPTRACE_SETTINGS || entry->kind == STEPTRACE_FAILURE ||
           ((st_entry_is_point(entry) || st_entry_is_event(entry)) && !(entry->flags & STEPTRACE_WARM_UP));
}

st_evidence st_evidence_of(const st_log *replay, const st_entry *cause)
{
    st_evidence evidence = {0};
    ST_EACH_ENTRY (entry, replay) {
        if (!is_evidence(entry))
            continue;
        st_copy_without_data(&evidence.log, replay, entry);
        if (cause && cause->kind == entry->kind && cause->step == entry->step &&
            cause->ordinal == entry->ordinal && cause->time == entry->time)
            evidence.cause = evidence.log.entries.count;
    }
    return evidence;
}

bool st_evidence_has_events(const st_evidence *evidence)
{
    ST_EACH_ENTRY (entry, &evidence->log)
        if (st_entry_is_event(entry))
            return true;
    return false;
}

st_excerpt st_excerpt_read(const char *directory, const char *file, int line, const char *code)
{
    st_excerpt excerpt = {.first = line > LINES_AROUND ? line - LINES_AROUND : 1};
    st_path path;
    struct stat status;
    bool is_there = file && code && *code &&
                    st_path_set(path, "%s/%s", *file == '/' ? "" : directory, file) &&
                    stat(path, &status) == 0 && S_ISREG(status.st_mode);
    FILE *source = is_there ? fopen(path, "re") : NULL;
    char *text = NULL;
    size_t capacity = 0;
    bool matches = false;
    for (int at = 1; source && at - LINES_AROUND <= line && getline(&text, &capacity, source) >= 0; at++) {
        text[strcspn(text, "\r\n")] = '\0';
        if (at < excerpt.first)
            continue;
        char *own = st_concealed(st_format("%s", text + (strncmp(text, BOM, strlen(BOM)) ? 0 : strlen(BOM))));
        matches |= at == line && strncmp(own + strspn(own, " \t"), code, strlen(code)) == 0;
        ST_ADD(excerpt.lines, st_format("%.*s", LONGEST_LINE, own));
        free(own);
    }
    free(text);
    if (source)
        fclose(source);
    if (matches)
        return excerpt;
    st_strings_free(&excerpt.lines);
    return (st_excerpt){0};
}
