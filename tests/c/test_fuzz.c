/* Seeded mutations through the parsers, for the sanitizers to judge. STEPTRACE_FUZZ_ROUNDS sets how many. */
#include "support.h"

#include "base/bounds.h"
#include "base/frame.h"
#include "base/steps.h"
#include "base/value.h"
#include "bisect/ranks/traffic.h"
#include "bisect/saved.h"
#include "replay/ticket.h"
#include "store/file.h"
#include "store/seal.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    TABLES = 6,
    HEADER_WORDS = 9,
    ROOM = 1 << 14
};

static uint64_t draws;

static uint64_t draw(uint64_t below)
{
    draws++;
    return st_hash(&draws, sizeof draws, 0) % below;
}

static int64_t rounds(void)
{
    draws = 0;
    return st_environment_count("STEPTRACE_FUZZ_ROUNDS", 2000);
}

static void mutate_bytes(char *bytes, size_t size)
{
    static const uint64_t edges[] = {0,         1,          2,         63,        64,
                                     65,        UINT16_MAX, INT32_MAX, 1U << 31,  UINT32_MAX,
                                     1UL << 40, 1UL << 62,  INT64_MAX, 1UL << 63, UINT64_MAX};
    for (uint64_t left = 1 + draw(3); left > 0; left--) {
        size_t width = (size_t)1 << draw(4);
        uint64_t number = draw(2) ? edges[draw(ST_COUNT(edges))] : draw(300);
        memcpy(bytes + draw(size / width) * width, &number, width);
    }
}

/* The caller frees the result, which has no spare byte. */
static char *mutate_text(const char *const *samples, size_t count)
{
    static const char *const pieces[] = {"",
                                         ",",
                                         "-",
                                         " ",
                                         "0",
                                         "-1",
                                         "|",
                                         ">",
                                         "#",
                                         ":",
                                         "\xff",
                                         "%n",
                                         "2147483647",
                                         "9223372036854775807",
                                         "99999999999999999999",
                                         "all",
                                         "ff",
                                         "::",
                                         "\n"};
    char *text = st_format("%s", samples[draw(count)]);
    for (uint64_t left = draw(4); left > 0; left--) {
        size_t at = draw(strlen(text) + 1);
        size_t end = at + draw(strnlen(text + at, 4) + 1);
        char *next = st_format("%.*s%s%s", (int)at, text, pieces[draw(ST_COUNT(pieces))], text + end);
        free(text);
        text = next;
    }
    return text;
}
#define MUTATED(...) mutate_text((const char *[]){__VA_ARGS__}, ST_COUNT(((const char *[]){__VA_ARGS__})))

static void correct_checksums(uint64_t *header, size_t size)
{
    const char *body = (const char *)(header + HEADER_WORDS);
    size_t left = size - HEADER_WORDS * sizeof *header;
    header[7] = 0;
    for (size_t i = 1; i < TABLES && header[i] <= left; body += header[i], left -= header[i++])
        header[7] = st_hash(body, header[i], header[7]);
    header[8] = st_hash(header, 8 * sizeof *header, 0);
}

static void use_log(const st_log *log)
{
    st_verdict verdict = {0};
    st_verdict_from_log(&verdict, log);
    st_verdict_free(&verdict);
    ST_EACH_ENTRY (entry, log) {
        ST_EACH_VALUE (value, log, entry) {
            st_tensor tensor = st_value_tensor(log, value);
            int64_t place[STEPTRACE_MAX_DIMENSIONS];
            st_tensor_coordinates(&tensor, value->summary.first_bad, place);
            assert_true(st_value_same(log, value, log, value));
            free(st_value_bytes(log, value));
        }
    }
}

static size_t make_frame(int file, void *bytes)
{
    st_log log = {0};
    st_finding finding = {.kind = "fault", .summary = "wild", .source = {"train.py", "x = y", 3}};
    add_sample_entry(&log, 0);
    st_log_add_value(&log, (st_value){.item_size = 4, .dimensions = 2}, (int64_t[]){2, 3, 1, 2});
    st_verdict_to_log(&log, &(st_verdict){.reason = "why", .findings = {&finding, 1, 1}});
    assert_true(st_frame_write(file, &log));
    size_t size = st_frame_size(&log);
    assert_true(size <= ROOM && st_read_at(file, bytes, size, 0));
    st_log_free(&log);
    return size;
}

TEST(frames_and_verdicts_behind_a_correct_checksum)
{
    static uint64_t whole[ROOM / 8], mutant[ROOM / 8];
    int file = memfd_create("frame", 0);
    size_t size = make_frame(file, whole);
    size_t outcomes[2] = {0};
    for (int64_t left = rounds(); left > 0; left--) {
        memcpy(mutant, whole, size);
        mutate_bytes((char *)mutant, draw(8) ? size : HEADER_WORDS * sizeof *mutant);
        correct_checksums(mutant, size);
        assert_int_equal(pwrite(file, mutant, size, 0), size);
        st_log log = {0};
        st_error error = {0};
        bool read = st_frames_check_label(file, "label", &error) && st_frames_read(file, 0, &log, &error);
        outcomes[read]++;
        assert_true(read ? st_log_check(&log, &error) : error.text[0] != '\0');
        use_log(&log);
        st_log_free(&log);
    }
    assert_true(outcomes[false] > 0 && outcomes[true] > outcomes[false] / 2);
    close(file);
}

TEST(only_the_true_seal_passes)
{
    char whole[ST_SEAL_SIZE];
    int file = memfd_create("sealed", 0);
    assert_int_equal(ftruncate(file, 2000), 0);
    assert_true(st_seal_write(file, (st_extent){1000, 100}) && st_read_at(file, whole, sizeof whole, 0));
    for (int64_t left = rounds(); left > 0; left--) {
        char seal[ST_SEAL_SIZE] = "";
        char *text = MUTATED(whole);
        snprintf(seal, sizeof seal, "%s", text);
        assert_int_equal(pwrite(file, seal, sizeof seal, 0), sizeof seal);
        assert_int_equal(st_seal_check(file, &(st_extent){0}, &(st_error){0}), strcmp(text, whole) == 0);
        free(text);
    }
    close(file);
}

TEST(step_lists_and_file_names)
{
    for (int64_t left = rounds(); left > 0; left--) {
        char *steps = MUTATED("14", "10-12,20", "all", "1, 2-3");
        assert_true(st_steps_valid(steps) || !st_steps_contain(steps, (int64_t)draw(30)));
        char *name = MUTATED("records-000001-step-12.h5", "records-000000-step-0.spool");
        st_segment segment;
        assert_true(!st_parse_segment(name, &segment) || (segment.sequence >= 0 && segment.first_step >= 0));
        free(steps);
        free(name);
    }
}

TEST(a_ticket_that_parses_comes_back_the_same)
{
    st_ticket ticket = {.contact.port = 80, .directory = "/tmp/x"};
    memset(ticket.key, 'a', sizeof ticket.key - 1);
    assert_true(st_host_parse(&ticket.contact.hosts[ticket.contact.count++], "127.0.0.1"));
    assert_true(st_host_parse(&ticket.contact.hosts[ticket.contact.count++], "::1"));
    char *whole = st_ticket_format(&ticket);
    for (int64_t left = rounds(); left > 0; left--) {
        char *word = MUTATED(whole);
        char *again = st_ticket_parse(&ticket, word) ? st_ticket_format(&ticket) : NULL;
        st_ticket second;
        assert_true(!again ||
                    (st_ticket_parse(&second, again) && second.contact.port == ticket.contact.port &&
                     strcmp(second.directory, ticket.directory) == 0));
        free(again);
        free(word);
    }
    free(whole);
}

TEST(rank_lists_and_channels)
{
    for (int64_t left = rounds() / 10; left > 0; left--) {
        char *texts[] = {MUTATED("0-3,8", "1,2"), MUTATED("{\"size\": 5}"), MUTATED("0", "0|1>2#7")};
        st_log log = {0};
        st_entry entry = {.ordinal = (int32_t)draw(8) - 1,
                          .name = st_log_intern(&log, texts[0]),
                          .detail = st_log_intern(&log, texts[1]),
                          .module = st_log_intern(&log, texts[2])};
        st_traffic traffic = {.until = INT64_MAX};
        for (entry.kind = STEPTRACE_GROUP; entry.kind <= STEPTRACE_COMPLETED; entry.kind++)
            st_traffic_add(&traffic, 0, &log, &entry);
        st_traffic_end_rank(&traffic, 1);
        assert_true(traffic.groups.items[0].ranks.count <= ST_MOST_RANKS);
        st_traffic_free(&traffic);
        st_log_free(&log);
        for (size_t i = 0; i < ST_COUNT(texts); i++)
            free(texts[i]);
    }
}

static void assert_writable(const st_log *log, bool expected, const char *path)
{
    int file = memfd_create("frame", 0);
    st_log back = {0};
    st_error error = {0};
    assert_int_equal(st_frame_write(file, log), expected);
    assert_true(st_frames_read(file, 0, &back, &error));
    assert_int_equal(back.entries.count, expected);
    st_log_free(&back);
    assert_int_equal(st_lone_file_write(path, "run", "kind", log, &error), expected);
    assert_int_equal(st_lone_file_read(path, "kind", &back, &error), expected);
    st_log_free(&back);
    close(file);
}

TEST(what_is_written_can_be_read_at_the_limit)
{
    for (size_t excess = 0; excess < 2; excess++) {
        char *name = st_allocate(ST_LONGEST_NAME + 2, 1);
        memset(name, 'n', ST_LONGEST_NAME + excess);
        st_log log = {0};
        st_log_add_entry(&log, (st_entry){0});
        st_log_add_number(&log, STEPTRACE_SETTING, name, 1);
        assert_writable(&log, !excess, excess ? "past.h5" : "at.h5");
        st_log_free(&log);
        free(name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_and_verdicts_behind_a_correct_checksum),
        cmocka_unit_test(only_the_true_seal_passes),
        cmocka_unit_test(step_lists_and_file_names),
        cmocka_unit_test(a_ticket_that_parses_comes_back_the_same),
        cmocka_unit_test(rank_lists_and_channels),
        SCRATCH_TEST(what_is_written_can_be_read_at_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
