#include "support.h"

#include "base/map.h"

enum {
    MANY = 200
};

static void fill(st_map *map, size_t added)
{
    for (size_t count = 0; count < MANY; count++) {
        assert_int_equal(st_map_get(map, count << 32), ST_NONE);
        assert_true(st_map_set(map, count << 32, 0));
        assert_true(st_map_set(map, count << 32, count + added));
        for (size_t i = 0; i <= count; i++)
            assert_int_equal(st_map_get(map, i << 32), i + added);
    }
}

TEST(a_map_keeps_every_key_as_it_grows_and_none_once_cleared)
{
    st_map map = {0};
    fill(&map, 1);
    assert_false(st_map_is_empty(&map));
    st_map_clear(&map);
    assert_true(st_map_is_empty(&map));
    fill(&map, 2);
    st_map_free(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_keeps_every_key_as_it_grows_and_none_once_cleared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
