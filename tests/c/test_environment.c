#include "support.h"

#include "base/environment.h"

static void assert_secret(const char *name, const char *value, bool expected)
{
    if (st_variable_looks_secret(name, value) != expected)
        fail_msg("%s=%s should %sbe a secret", name, value, expected ? "" : "not ");
}

TEST(secrets_are_known_by_name)
{
    const char *names[] = {"HF_TOKEN",          "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY",
                           "AWS_ACCESS_KEY_ID", "PGPASSWORD",    "DB_PASS",
                           "MYSQL_PWD",         "GITHUB_PAT",    "SENTRY_DSN",
                           "SLACK_WEBHOOK_URL", "my_token"};
    for (size_t i = 0; i < ST_COUNT(names); i++)
        assert_secret(names[i], "1", true);
}

TEST(secrets_are_known_by_value)
{
    const char *values[] = {"postgres://user:word@db.invalid/x",
                            "https://store.invalid/x?sig=1",
                            "hf_example",
                            "sk-example",
                            "ghp_example",
                            "Bearer example",
                            "-----BEGIN EXAMPLE"};
    for (size_t i = 0; i < ST_COUNT(values); i++)
        assert_secret("SETTING", values[i], true);
}

TEST(lookalikes_are_harmless)
{
    const char *names[] = {
        "TOKENIZERS_PARALLELISM", "MAX_TOKENS", "PYTHONPATH", "PATH", "NUM_PASSES", "KEYBOARD"};
    for (size_t i = 0; i < ST_COUNT(names); i++)
        assert_secret(names[i], "1", false);
    assert_secret("DATA", "s3://bucket/data", false);
    assert_secret("MODEL", "/models/hf_cache", false);
}

TEST(numerics_imports_and_ranks_matter)
{
    const char *names[] = {"OMP_NUM_THREADS", "CUBLAS_WORKSPACE_CONFIG", "NCCL_ALGO", "PYTHONPATH", "RANK"};
    for (size_t i = 0; i < ST_COUNT(names); i++) {
        assert_true(st_variable_matters(names[i]));
        assert_false(st_variable_is_incidental(names[i]));
    }
    assert_false(st_variable_matters("HOME"));
    assert_false(st_variable_matters("COMP_WORDS"));
    assert_false(st_variable_matters("RANKING"));
}

TEST(the_shells_own_variables_are_incidental)
{
    const char *names[] = {"_", "PWD", "SHLVL", "PS1", "TERM", "SSH_TTY"};
    for (size_t i = 0; i < ST_COUNT(names); i++)
        assert_true(st_variable_is_incidental(names[i]));
    assert_false(st_variable_is_incidental("DATA_DIR"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(secrets_are_known_by_name),
        cmocka_unit_test(secrets_are_known_by_value),
        cmocka_unit_test(lookalikes_are_harmless),
        cmocka_unit_test(numerics_imports_and_ranks_matter),
        cmocka_unit_test(the_shells_own_variables_are_incidental),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
