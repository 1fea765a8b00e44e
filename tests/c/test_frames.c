#include "support.h"

#include "base/frame.h"
#include "base/value.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    FRAMES = 3
};

typedef struct {
    int file;
    size_t blobs_start[FRAMES], end[FRAMES];
} spool;

static spool write_spool(void)
{
    spool written = {.file = memfd_create("spool", 0)};
    for (size_t i = 0; i < FRAMES; i++) {
        st_log log = {0};
        add_sample_entry(&log, (int64_t)i);
        assert_true(st_frame_write(written.file, &log));
        written.end[i] = file_size(written.file);
        written.blobs_start[i] = written.end[i] - log.bytes.count;
        assert_int_equal(written.end[i] - (i ? written.end[i - 1] : 0), st_frame_size(&log));
        st_log_free(&log);
    }
    return written;
}

static void assert_frames(int file, size_t count)
{
    st_log log = {0};
    st_error error = {0};
    assert_true(st_frames_read(file, 0, &log, &error));
    assert_sample_entries(&log, count);
    st_log_free(&log);
}

TEST(frames_come_back_in_order)
{
    spool written = write_spool();
    assert_frames(written.file, FRAMES);
    close(written.file);
}

TEST(reading_starts_at_the_offset)
{
    spool written = write_spool();
    st_log log = {0};
    assert_true(st_frames_read(written.file, written.end[1], &log, &(st_error){0}));
    assert_int_equal(log.entries.count, 1);
    assert_int_equal(log.entries.items[0].step, 2);
    st_log_free(&log);
    close(written.file);
}

TEST(every_truncation_leaves_the_whole_frames)
{
    spool written = write_spool();
    for (size_t size = written.end[FRAMES - 1], whole = FRAMES; size-- > 0;) {
        whole -= whole > 0 && size < written.end[whole - 1];
        assert_int_equal(ftruncate(written.file, (off_t)size), 0);
        assert_frames(written.file, whole);
    }
    close(written.file);
}

TEST(every_flipped_byte_is_caught)
{
    spool written = write_spool();
    for (size_t at = 0, frame = 0; at < written.end[FRAMES - 1]; at++) {
        frame += at == written.end[frame];
        st_log log = {0};
        st_error error = {0};
        flip_bits(written.file, at, 1U << at % 8);
        bool read = st_frames_read(written.file, 0, &log, &error);
        assert_int_equal(read, at >= written.blobs_start[frame]);
        if (read)
            assert_false(st_blobs_check(&log, &error));
        else
            assert_contains(error.text, "checksum");
        flip_bits(written.file, at, 1U << at % 8);
        st_log_free(&log);
    }
    close(written.file);
}

TEST(a_reference_outside_the_tables_is_refused)
{
    int file = memfd_create("spool", 0);
    st_log log = {0};
    st_error error = {0};
    add_sample_entry(&log, 0);
    log.entries.items[0].value_count++;
    assert_false(st_frame_write(file, &log));
    assert_int_equal(file_size(file), 0);
    assert_false(st_log_adopt(&log, &error));
    st_log_free(&log);
    assert_string_equal(error.text, "entry 0 points outside its tables");
    close(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_come_back_in_order),
        cmocka_unit_test(reading_starts_at_the_offset),
        cmocka_unit_test(every_truncation_leaves_the_whole_frames),
        cmocka_unit_test(every_flipped_byte_is_caught),
        cmocka_unit_test(a_reference_outside_the_tables_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
