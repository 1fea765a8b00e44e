/* The interpreter is never stopped, so anything read here may be half changed. Every length is bounded, a
 * frame counts only if it leads to a code object, and a walk that breaks off is tried again. */
#include "capture/recorder/python_stacks.h"

#include "base/files.h"

#include <stdlib.h>

enum {
    MOST_THREADS = 4096,
    MOST_FRAMES = 4096,
    LONGEST_TEXT = 4096,
    LONGEST_LINE_TABLE = 4 << 20,
    TRIES = 20,
};

/* Offsets that all supported versions share. */
enum {
    OBJECT_TYPE = 8,
    OBJECT_LENGTH = 16,
    STRING_STATE = 32,
    BYTES_CONTENTS = 32,
};

/* Frames with this owner or a higher one mark a call from C, and have no code of their own. */
enum {
    FIRST_SHIM_OWNER = 3
};

/* Offsets within CPython's structures. */
typedef struct {
    uint64_t threads;                                 /* PyInterpreterState */
    uint64_t next, thread_id, frame;                  /* PyThreadState */
    uint64_t code, previous, instruction, owner;      /* _PyInterpreterFrame */
    uint64_t file, name, lines, first_line, bytecode; /* PyCodeObject */
} layout;

typedef struct {
    uint64_t minor;
    layout offsets;
    int frame_in_c_frame; /* where `frame` leads to a _PyCFrame, and otherwise -1 */
    unsigned ascii_text, other_text;
} release;

/* From 3.13 on, _PyRuntime starts with a table of offsets, and the numbers here are places in that table. */
enum {
    FIRST_WITH_TABLE = 13,
    TABLE_FREE_THREADED = 2
};

static const release releases[] = {
    {11, {16, 8, 160, 56, 32, 48, 56, 69, 112, 128, 136, 72, 184}, 8, 48, 72},
    {12, {72, 8, 144, 56, 0, 8, 56, 70, 112, 128, 136, 68, 192}, 0, 40, 56},
    {13, {9, 21, 25, 23, 30, 29, 31, 33, 35, 37, 38, 39, 43}, -1, 40, 56},
    {14, {9, 24, 28, 26, 33, 32, 34, 36, 40, 42, 43, 44, 48}, -1, 40, 56},
};

typedef struct {
    int memory;
    uint64_t code_type;
    release python;
} reader;

/* 0 if it cannot be read. */
static uint64_t number_at(const reader *self, uint64_t address, size_t size)
{
    uint64_t number = 0;
    return st_read_at(self->memory, &number, size, address) ? number : 0;
}

static uint64_t word_at(const reader *self, uint64_t address)
{
    return number_at(self, address, sizeof(uint64_t));
}

static bool choose_release(reader *self, const st_python_roots *roots)
{
    for (size_t i = 0; i < ST_COUNT(releases); i++)
        if (roots->version >> 16 == (3U << 8 | releases[i].minor))
            self->python = releases[i];
    if (self->python.minor < FIRST_WITH_TABLE)
        return self->python.minor != 0;
    uint64_t offsets[sizeof(layout) / sizeof(uint64_t)];
    memcpy(offsets, &self->python.offsets, sizeof offsets);
    for (size_t i = 0; i < ST_COUNT(offsets); i++)
        offsets[i] = word_at(self, roots->runtime + offsets[i] * sizeof(uint64_t));
    memcpy(&self->python.offsets, offsets, sizeof offsets);
    return word_at(self, roots->runtime + TABLE_FREE_THREADED * sizeof(uint64_t)) == 0;
}

static char *put_utf8(char *to, uint32_t point)
{
    if (point >= 0xDC80 && point <= 0xDCFF) /* a byte of a path that was not UTF-8 */
        point = '?';
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *to++ = (char)((more ? 0xFF80U >> more : 0) | point >> 6 * more);
    while (more-- > 0)
        *to++ = (char)(0x80 | (point >> 6 * more & 0x3F));
    return to;
}

static st_string read_string(const reader *self, st_log *log, uint64_t string)
{
    static char raw[4 * LONGEST_TEXT];
    static char text[4 * LONGEST_TEXT + 1];
    uint64_t length = word_at(self, string + OBJECT_LENGTH);
    uint64_t state = number_at(self, string + STRING_STATE, 1);
    size_t width = state >> 2 & 7;
    bool is_compact = state >> 5 & 1;
    uint64_t start = string + (state >> 6 & 1 ? self->python.ascii_text : self->python.other_text);
    if (!is_compact || width > 4 || length > LONGEST_TEXT ||
        !st_read_at(self->memory, raw, length * width, start))
        return 0;
    char *end = text;
    for (size_t i = 0; i < length; i++) {
        uint32_t point = 0;
        memcpy(&point, raw + i * width, width);
        end = put_utf8(end, point);
    }
    *end = '\0';
    return st_log_intern(log, text);
}

/* Each item of the table starts with a byte whose top bit is set, and that holds its form and its length in
 * instructions. Objects/locations.md in CPython describes the forms. */
static int64_t line_change(const unsigned char *item, const unsigned char *end)
{
    unsigned form = *item >> 3 & 15;
    if (form != 13 && form != 14)
        return form == 11 || form == 12 ? form - 10 : 0;
    uint64_t number = 0;
    for (unsigned shift = 0; ++item < end && shift < 32; shift += 6) {
        number |= (uint64_t)(*item & 63) << shift;
        if (!(*item & 64))
            break;
    }
    return number & 1 ? -(int64_t)(number >> 1) : (int64_t)(number >> 1);
}

static int32_t read_line(const reader *self, uint64_t code, uint64_t instruction)
{
    const layout *at = &self->python.offsets;
    int64_t line = (int32_t)number_at(self, code + at->first_line, sizeof(int32_t));
    int64_t left = (int64_t)(instruction - code - at->bytecode); /* in bytes, two to an instruction */
    uint64_t lines = word_at(self, code + at->lines);
    uint64_t size = word_at(self, lines + OBJECT_LENGTH);
    unsigned char *table = size <= LONGEST_LINE_TABLE ? malloc(size + 1) : NULL;
    if (!table || !st_read_at(self->memory, table, size, lines + BYTES_CONTENTS))
        size = 0;
    for (size_t i = 0; i < size && left >= 0; i++) {
        if (table[i] & 128) {
            line += line_change(table + i, table + size);
            left -= 2 * ((table[i] & 7) + 1);
        }
    }
    free(table);
    return (int32_t)line;
}

/* False if the stack changed under the walk. */
static bool walk(const reader *self, st_log *log, uint64_t thread)
{
    const layout *at = &self->python.offsets;
    st_entry entry = {.kind = STEPTRACE_FRAME, .stream = word_at(self, thread + at->thread_id), .parent = -1};
    uint64_t frame = word_at(self, thread + at->frame);
    if (frame && self->python.frame_in_c_frame >= 0)
        frame = word_at(self, frame + (uint64_t)self->python.frame_in_c_frame);
    for (int depth = 0; frame && depth < MOST_FRAMES; frame = word_at(self, frame + at->previous), depth++) {
        if (number_at(self, frame + at->owner, 1) >= FIRST_SHIM_OWNER)
            continue;
        uint64_t code = word_at(self, frame + at->code) & ~(uint64_t)3; /* the low bits may be a tag */
        if (word_at(self, code + OBJECT_TYPE) != self->code_type)
            return false;
        entry.line = read_line(self, code, word_at(self, frame + at->instruction));
        entry.file = read_string(self, log, word_at(self, code + at->file));
        entry.name = read_string(self, log, word_at(self, code + at->name));
        st_log_add_entry(log, entry);
        entry.ordinal++;
    }
    return true;
}

bool st_python_stacks(st_log *log, int memory, const st_python_roots *roots, st_error *error)
{
    reader self = {.memory = memory, .code_type = roots->code_type};
    if (!choose_release(&self, roots))
        return st_fail(error, "the stacks of this build of Python %u.%u cannot be read",
                       (unsigned)(roots->version >> 24 & 255), (unsigned)(roots->version >> 16 & 255));
    size_t start = log->entries.count;
    uint64_t thread = word_at(&self, roots->interpreter + self.python.offsets.threads);
    for (int count = 0; thread && count < MOST_THREADS; count++) {
        size_t before = log->entries.count;
        for (int tries = 1; !walk(&self, log, thread) && tries < TRIES; tries++)
            log->entries.count = before;
        thread = word_at(&self, thread + self.python.offsets.next);
    }
    return log->entries.count > start || st_fail(error, "no Python frames were found");
}
