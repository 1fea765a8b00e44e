#include "cli/pack.h"

#include "base/text.h"
#include "pack/rounding.h"
#include "report/pack.h"

static const char *keep;

static bool is_keepable(const char *text)
{
    return strcmp(text, "all") == 0 || text[strspn(text, "0123456789,")] == '\0';
}

bool st_is_pack_device(const char *text)
{
    return strcmp(text, "cpu") == 0;
}

static bool open_pack(st_pack *pack, const char *path, st_error *error)
{
    if (st_pack_open(pack, path, error))
        return true;
    if (error->damage)
        st_error_set(
            error,
            "%s. Next: copy it again from its source, or make another with steptrace pack DIR -o FILE. If "
            "you meant a trace: a trace is a directory",
            error->text);
    error->damage = false;
    return false;
}

bool st_open_pack_argument(st_pack *pack, const st_arguments *arguments, st_error *error)
{
    return open_pack(pack, arguments->traces[0], error) &&
           st_pack_has(pack, arguments->step, arguments->rank, error);
}

int st_show_pack(const char *path, const st_arguments *arguments, st_error *error)
{
    st_pack pack;
    bool opened = open_pack(&pack, path, error);
    if (opened)
        st_report_pack(arguments->reporter, &pack);
    bool is_made_badly = path == arguments->output && pack.fidelity == ST_DIVERGED;
    st_pack_close(&pack);
    return !opened ? -1 : is_made_badly ? ST_EXIT_FINDING : ST_EXIT_OK;
}

static bool suits_a_pack(const st_arguments *arguments, st_error *error)
{
    const st_replay_options *options = &arguments->replay;
    const char *unsuited = arguments->from >= 0         ? "from"
                           : arguments->attempt >= 0    ? "attempt"
                           : options->withhold          ? "withhold"
                           : options->launcher          ? "launcher"
                           : options->no_jump           ? "no-jump"
                           : arguments->pdb >= 0        ? "pdb"
                           : arguments->event >= 0      ? "event"
                           : arguments->debug_rank >= 0 ? "debug-rank"
                                                        : NULL;
    return !unsuited || st_fail(error, "--%s is for traces, and %s is a file. Next: leave it out", unsuited,
                                arguments->traces[0]);
}

int st_replay_pack(const st_arguments *arguments, const st_runner *runner, st_error *error)
{
    st_pack pack = {0};
    st_pack_run result = {0};
    st_verdict rounding = {0};
    st_runner own = *runner;
    own.options = arguments->replay;
    bool ran = suits_a_pack(arguments, error) && st_open_pack_argument(&pack, arguments, error) &&
               st_pack_replay(&result, &pack, &own, error) &&
               st_examine_pack(&result, &rounding, &pack, &own, error);
    if (ran)
        st_report_pack_run(arguments->reporter, &pack, &result, arguments->list);
    int status = ran ? st_replay_status(&result.replay) : -1;
    st_verdict_free(&rounding);
    st_pack_run_free(&result);
    st_pack_close(&pack);
    return status;
}

static int run(const st_arguments *arguments, st_error *error)
{
    if (!arguments->output) {
        st_error_set(error, "pack needs -o FILE. Next: steptrace pack --help");
        return -1;
    }
    st_trace trace;
    st_pack_order order = {arguments->output, arguments->step, arguments->rank, keep, arguments->replay};
    bool made = st_open_argument(&trace, arguments, 0, error) &&
                st_check_new_path(order.path, false, error) && st_pack_make(&trace, &order, error);
    st_trace_close(&trace);
    if (made && arguments->reporter == &st_json_reporter)
        st_say("%s contains the model's weights and training data", arguments->output);
    return made ? st_show_pack(arguments->output, arguments, error) : -1;
}

const st_command st_pack_command = {
    .name = "pack",
    .help = "Usage: steptrace pack DIR -o FILE [--step N] [--rank R] [OPTIONS] [-- CMD]\n\n"
            "Replays one step, and writes one rank's part of it to a file that `steptrace replay FILE`\n"
            "runs with PyTorch alone. The file contains weights and training data. CMD replaces the\n"
            "recorded command. Exits with 1 if the replay diverges.\n\n"
            "  -o FILE          the pack, which must not exist yet\n"
            "  --step N         the step; by default that of bisect's first finding\n"
            "  --rank R         the rank; likewise\n"
            "  --rounding       also store each operator's error against fp64 on this machine\n"
            "  --keep EVENTS    also store all operands of these events, as in 12,40 or all\n" ST_REPLAY_HELP
            "\nExample:\n  steptrace pack run -o overflow.h5\n  steptrace replay overflow.h5\n",
    .options = ST_REPLAY_OPTIONS " output step rank rounding",
    .own =
        (const st_option[]){{"keep", ST_TAKES_TEXT, &keep, "events such as 12,40 or all", is_keepable}, {0}},
    .takes_command = true,
    .least_traces = 1,
    .most_traces = 1,
    .run = run,
};
