#include "support.h"

#include "base/files.h"
#include "base/memory.h"

#include <stdio.h>
#include <sys/stat.h>

static void put(const char *path, const char *text)
{
    st_path parent;
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        if (st_path_set(parent, "%.*s", (int)(slash - path), path))
            mkdir(parent, 0700);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

TEST(without_a_limit_the_machine_decides)
{
    put("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    1000 kB\n");
    put("proc/self/cgroup", "4:memory:/job\n0::/job\n");
    put("sys/fs/cgroup/job/memory.max", "max\n");
    put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(st_free_memory("."), 1024000);
}

TEST(a_group_above_the_own_one_counts_with_all_that_it_uses)
{
    put("proc/self/cgroup", "0::/job/task\n");
    put("sys/fs/cgroup/job/task/memory.max", "max\n");
    put("sys/fs/cgroup/job/memory.max", "5000\n");
    put("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 4000\nshmem 500\n");
    assert_int_equal(st_free_memory("."), 3500);
    put("sys/fs/cgroup/job/memory.high", "1200\n");
    assert_int_equal(st_free_memory("."), 0);
}

TEST(a_container_has_its_own_group_at_the_top)
{
    put("proc/self/cgroup", "5:cpu:/elsewhere\n4:memory:/docker/abc\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
    put("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss_huge 7\ntotal_rss 2000\ntotal_shmem 100\n");
    assert_int_equal(st_free_memory("."), 2900);
    put("sys/fs/cgroup/memory/docker/abc/memory.limit_in_bytes", "700\n");
    assert_int_equal(st_free_memory("."), 700);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(without_a_limit_the_machine_decides),
        SCRATCH_TEST(a_group_above_the_own_one_counts_with_all_that_it_uses),
        SCRATCH_TEST(a_container_has_its_own_group_at_the_top),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
