#include "support.h"

#include "base/value.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

unsigned char *make_pattern(size_t size)
{
    unsigned char *bytes = st_allocate(size + 1, 1);
    for (uint64_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)((i * i + 7 * i + (i >> 8)) % 251);
    return bytes;
}

st_summary summarise_array(const void *numbers, size_t count, st_number number)
{
    st_tensor tensor = {(void *)numbers, st_number_size(number), 1, (int64_t[]){(int64_t)count, 1}};
    return st_summarise(&tensor, number, NULL);
}

void add_sample_entry(st_log *log, int64_t step)
{
    char *text = st_format("batch %d", (int)step);
    st_entry entry = {.step = step, .kind = STEPTRACE_CALL, .parent = -1, .line = 42};
    entry.name = st_log_intern(log, "Net");
    entry.code = st_log_intern(log, "loss = model(batch)");
    st_log_add_entry(log, entry);
    st_log_add_text(log, STEPTRACE_INPUT, "batch", text);
    st_log_add_text(log, STEPTRACE_NOTE, "empty", "");
    st_log_add_number(log, STEPTRACE_COUNTER, "count", 100 + step);
    free(text);
}

static void assert_stored(const st_log *log, const st_value *value, const char *expected)
{
    assert_non_null(value);
    assert_int_equal(st_value_tensor(log, value).layout[0], strlen(expected));
    char *text = st_value_bytes(log, value);
    assert_non_null(text);
    assert_string_equal(text, expected);
    free(text);
}

void assert_sample_entries(const st_log *log, size_t count)
{
    assert_int_equal(log->entries.count, count);
    assert_int_equal(log->values.count, 3 * count);
    ST_EACH_ENTRY (entry, log) {
        assert_int_equal(entry->step, st_log_index(log, entry));
        assert_int_equal(entry->kind, STEPTRACE_CALL);
        assert_int_equal(entry->parent, -1);
        assert_int_equal(entry->line, 42);
        assert_string_equal(st_log_text(log, entry->name), "Net");
        assert_string_equal(st_log_text(log, entry->code), "loss = model(batch)");
        assert_int_equal(st_value_integer(log, entry, STEPTRACE_COUNTER, "count", -1), 100 + entry->step);
        char *text = st_format("batch %d", (int)entry->step);
        assert_stored(log, st_value_find(log, entry, STEPTRACE_INPUT, "batch"), text);
        assert_stored(log, st_value_find(log, entry, STEPTRACE_NOTE, "empty"), "");
        free(text);
    }
}

void assert_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" lacks \"%s\"", text, part);
}

void flip_bits(int file, size_t offset, unsigned mask)
{
    unsigned char byte = 0;
    assert_int_equal(pread(file, &byte, 1, (off_t)offset), 1);
    byte ^= mask;
    assert_int_equal(pwrite(file, &byte, 1, (off_t)offset), 1);
}

size_t file_size(int file)
{
    return (size_t)lseek(file, 0, SEEK_END);
}

int enter_scratch(void **state)
{
    const char *parent = getenv("TMPDIR");
    char *path = st_format("%s/steptrace-test-XXXXXX", parent ? parent : "/tmp");
    *state = mkdtemp(path) ? realpath(path, NULL) : NULL;
    free(path);
    return *state ? chdir(*state) : -1;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int leave_scratch(void **state)
{
    int result = chdir("/") ? -1 : nftw(*state, remove_one, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}
