#include "support.h"

#include "base/value.h"

#include <ftw.h>
#include <inttypes.h>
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

/* Digests of make_pattern(size), from python-xxhash. The sizes straddle the padding, the leaves and
 * XXH3's size classes for the root. */
static const struct {
    size_t size;
    const char *digest;
} vectors[] = {
    {0, "99aa06d3014798d86001c324468d497f"},       {1, "8fdbef968965bc84b2774f0ec4ec880b"},
    {17, "9a4f3a52ef3916818d91e24f9a7d1bff"},      {1023, "1e5364322094031080310b0a7a5cd829"},
    {1024, "2767e029d66a41a32535fa4941c548e7"},    {1025, "c9854b638a8726df989d27a2344dd1e3"},
    {65535, "0906485d905d05cfac4c0f9b1a21f881"},   {65536, "223a4fdad588c87dc812d75b5c19ec7f"},
    {65537, "de52898aff91ee4595b0571f2d60ef92"},   {131072, "cd792562ff040e8d1abea8059855674d"},
    {131073, "f4090180a351b319c08b924e5e515ce8"},  {1048576, "6c907f4a5be7ba26aa1706cb1f0cd8f9"},
    {1048577, "4576b3cc15c41ac031c7c9cdf602f564"}, {1966080, "4bb221b5bbff7a6245295f1f06e7386c"},
    {1966081, "e7ecc0801f54fe078c309ea79127366c"}, {4194304, "afc50d85613340fe9b54946125af6f4a"},
    {5000003, "0efdd77fe754207eddedafcbe4b6c5b1"},
};

void assert_digest_vectors(st_digest (*digest_of)(const void *bytes, size_t size))
{
    for (size_t i = 0; i < ST_COUNT(vectors); i++) {
        unsigned char *bytes = make_pattern(vectors[i].size);
        st_digest digest = digest_of(bytes, vectors[i].size);
        char *text = st_format("%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
        assert_string_equal(text, vectors[i].digest);
        free(text);
        free(bytes);
    }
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
