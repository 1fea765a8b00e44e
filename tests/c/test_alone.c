#include "support.h"

#include "base/value.h"
#include "replay/horizon.h"
#include "replay/one_gpu.h"

#include <stdlib.h>

static void assert_text(const st_log *log, uint16_t role, const char *name, const char *wanted)
{
    char *text = st_value_bytes(log, st_value_find(log, log->entries.items, role, name));
    assert_non_null(text);
    assert_string_equal(text, wanted);
    free(text);
}

static void check_move(const char *gpus, const char *local, const char *word, const char *tree,
                       const char *own)
{
    st_rank_plan rank = {0};
    st_log_add_entry(&rank.launch, (st_entry){.kind = STEPTRACE_LAUNCH});
    st_log_add_text(&rank.launch, STEPTRACE_ARGUMENT, "", "--local_rank=2");
    st_log_add_text(&rank.launch, STEPTRACE_ENVIRONMENT, "LOCAL_RANK", "2");
    st_log_add_text(&rank.launch, STEPTRACE_ENVIRONMENT, "CUDA_VISIBLE_DEVICES", "4,5,6");
    st_log_add_entry(&rank.points, (st_entry){.kind = STEPTRACE_CALL});
    st_log_add_text(&rank.points, STEPTRACE_RNG, "torch.cuda:0", "another's");
    st_log_add_text(&rank.points, STEPTRACE_RNG, "torch.cuda:2", "its own");
    st_log_add_text(&rank.points, STEPTRACE_INPUT, "input", "[\"cuda:2\", \"cuda:21\", \"torch cuda:2\"]");
    setenv("CUDA_VISIBLE_DEVICES", gpus, 1);
    st_fit_to_gpus(&rank);
    assert_text(&rank.launch, STEPTRACE_ENVIRONMENT, "LOCAL_RANK", local);
    assert_text(&rank.launch, STEPTRACE_ARGUMENT, "", word);
    assert_null(st_value_find(&rank.launch, rank.launch.entries.items, STEPTRACE_ENVIRONMENT,
                              "CUDA_VISIBLE_DEVICES"));
    assert_text(&rank.points, STEPTRACE_INPUT, "input", tree);
    assert_text(&rank.points, STEPTRACE_RNG, own, "its own");
    st_log_free(&rank.launch);
    st_log_free(&rank.points);
}

TEST(a_rank_moves_to_the_first_gpu_only_if_its_own_is_not_there)
{
    check_move("0", "0", "--local_rank=0", "[\"cuda:0\", \"cuda:21\", \"torch cuda:0\"]", "torch.cuda:0");
    check_move("0,1,2", "2", "--local_rank=2", "[\"cuda:2\", \"cuda:21\", \"torch cuda:2\"]", "torch.cuda:2");
}

/* Storages of 0 are left out. */
static void add(st_log *log, st_entry entry, uint64_t read, uint64_t written)
{
    entry.parent = -1;
    st_log_add_entry(log, entry);
    if (read)
        st_log_add_value(log, (st_value){.role = STEPTRACE_READ, .storage = read, .item_size = 1}, NULL);
    if (written)
        st_log_add_value(log, (st_value){.role = STEPTRACE_WRITE, .storage = written, .item_size = 1}, NULL);
}

/* The backward pass, called at line 10, exchanges storage 2 at `line`, and then the host reads what comes of
 * it. */
static void check_horizon(int32_t line, uint64_t loss, unsigned through, size_t entries)
{
    st_log log = {0};
    st_entry backward = {.kind = STEPTRACE_OPERATOR, .phase = STEPTRACE_PHASE_BACKWARD};
    st_entry exchange = {.kind = STEPTRACE_EXCHANGE, .flags = STEPTRACE_STAND_IN, .line = line};
    add(&log, (st_entry){.kind = STEPTRACE_SNAPSHOT}, 0, 0);
    if (loss == 2)
        add(&log, exchange, 0, 2);
    add(&log, (st_entry){.kind = STEPTRACE_BACKWARD, .line = 10}, loss, 0);
    add(&log, exchange, 0, 2);
    add(&log, backward, 2, 3);
    backward.flags = STEPTRACE_HOST_READ;
    add(&log, backward, 3, 0);
    add(&log, backward, 1, 0);
    add(&log, (st_entry){.kind = STEPTRACE_OPERATOR, .phase = STEPTRACE_PHASE_UPDATE}, 3, 4);
    add(&log, (st_entry){.kind = STEPTRACE_UPDATE}, 0, 0);
    assert_int_equal(st_cut_at_horizon(&log).through, through);
    assert_int_equal(log.entries.count, entries);
    st_log_free(&log);
}

TEST(a_log_is_cut_where_stand_ins_are_used_for_more_than_gradients)
{
    check_horizon(10, 1, ST_THROUGH_BACKWARD, 6);
    check_horizon(20, 1, ST_THROUGH_LOSS, 4);
    check_horizon(20, 2, ST_THROUGH_NOTHING, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_moves_to_the_first_gpu_only_if_its_own_is_not_there),
        cmocka_unit_test(a_log_is_cut_where_stand_ins_are_used_for_more_than_gradients),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
