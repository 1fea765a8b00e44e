#include "support.h"

#include "base/environment.h"
#include "base/secrets.h"

#include <stdlib.h>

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

TEST(random_and_assigned_values_are_secrets_under_any_name)
{
    assert_true(st_variable_holds_secret("X", "0f3a9c41d27be8860f3a9c41d27be886"));
    assert_true(st_variable_holds_secret("X", "Server=db;Password=word"));
    assert_true(st_variable_holds_secret("X", "{\"api_key\": \"word\"}"));
    assert_false(st_variable_holds_secret("GIT_COMMIT", "0f3a9c41d27be8860f3a9c41d27be886"));
    assert_false(st_variable_holds_secret("X", "/cache/0f3a9c41d27be8860f3a9c41d27be886"));
    assert_false(st_variable_holds_secret("X", "Llama2ForCausalLMWithValueHead"));
    assert_false(st_variable_holds_secret("X", "--max_tokens=5 --tokenizer=gpt2"));
    assert_false(st_variable_holds_secret("GIT_AUTHOR_NAME", "A. Person"));
}

static void assert_concealed(const char *text, const char *expected)
{
    char *concealed = st_concealed(st_format("%s", text));
    assert_string_equal(concealed, expected);
    char *revealed = st_revealed(concealed);
    assert_string_equal(revealed, text);
    free(revealed);
}

TEST(secrets_are_hidden_in_text_and_come_back)
{
    setenv("A_TOKEN", "example-1", 1);
    setenv("B_TOKEN", "example-1-longer", 1);
    st_secrets_learn();
    setenv("A_PASSWORD", "a \"wörd\"", 1);
    setenv("STORE", "db://me:example-2@host/x", 1);
    setenv("SORT_KEY", "input_ids", 1);
    setenv("PIN_SECRET", "12345678", 1);
    setenv("CREDENTIALS", "/dev/null", 1);
    st_secrets_learn();
    st_secrets_learn_assignments("cd x; C_TOKEN='example 3' D_TOKEN=$EXAMPLE_4 python");
    assert_concealed("example-1example-1-longer.", "[hidden:A_TOKEN][hidden:B_TOKEN].");
    assert_concealed("a \\\"w\\u00f6rd\\\" a%20%22w%C3%B6rd%22",
                     "[hidden:A_PASSWORD#1] [hidden:A_PASSWORD#2]");
    assert_concealed("db://me:example-2@host/x example-2", "[hidden:STORE] [hidden:STORE#3]");
    assert_concealed("example 3 $EXAMPLE_4", "[hidden:C_TOKEN] $EXAMPLE_4");
    const char *plain = "input_ids 0.123456789 /dev/null [hidden:UNSET] [hidden:";
    assert_concealed(plain, plain);
    assert_concealed("", "");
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
        cmocka_unit_test(random_and_assigned_values_are_secrets_under_any_name),
        cmocka_unit_test(secrets_are_hidden_in_text_and_come_back),
        cmocka_unit_test(numerics_imports_and_ranks_matter),
        cmocka_unit_test(the_shells_own_variables_are_incidental),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
