/* cmocka, and the samples that several tests share. */
#ifndef TEST_SUPPORT_H
#define TEST_SUPPORT_H

#include "base/log.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))

/* Byte i is (i * i + 7 * i + (i >> 8)) mod 251. The caller frees the result. */
unsigned char *make_pattern(size_t size);

/* `digest_of` gives the known digests of make_pattern at a range of sizes. */
void assert_digest_vectors(st_digest (*digest_of)(const void *bytes, size_t size));

st_summary summarise_array(const void *numbers, size_t count, st_number number);

/* Adds an entry with a stored text, a stored empty text and a number, all made from `step`. */
void add_sample_entry(st_log *log, int64_t step);

/* The log holds the sample entries of steps 0 to `count` - 1, and nothing else. */
void assert_sample_entries(const st_log *log, size_t count);

void assert_contains(const char *text, const char *part);
void flip_bits(int file, size_t offset, unsigned mask);
size_t file_size(int file);

/* A fixture: the state is the path of a new directory, which is the current one meanwhile. */
int enter_scratch(void **state);
int leave_scratch(void **state);
#define SCRATCH_TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_scratch)

#endif
