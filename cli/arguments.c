#include "base/steps.h"
#include "cli/cli.h"
#include "replay/plan.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const struct option all_options[] = {
    {"help", no_argument, NULL, 'h'},           {"json", no_argument, NULL, 'j'},
    {"output", required_argument, NULL, 'o'},   {"snapshot-every", required_argument, NULL, 'S'},
    {"events", required_argument, NULL, 'E'},   {"hang-timeout", required_argument, NULL, 'T'},
    {"on-hang", required_argument, NULL, 'H'},  {"disk-budget", required_argument, NULL, 'B'},
    {"deterministic", no_argument, NULL, 'D'},  {"step", required_argument, NULL, 's'},
    {"from", required_argument, NULL, 'f'},     {"rank", required_argument, NULL, 'r'},
    {"withhold", required_argument, NULL, 'w'}, {"no-jump", no_argument, NULL, 'J'},
    {"allow-network", no_argument, NULL, 'N'},  {"verbose", no_argument, NULL, 'v'},
    {"launch-ring", no_argument, NULL, 'R'},    {"on-stream", no_argument, NULL, 'O'},
    {"under", required_argument, NULL, 'U'},    {"list", no_argument, NULL, 'l'},
    {"run-id", required_argument, NULL, 'I'},   {"attempt", required_argument, NULL, 'a'},
    {"launcher", required_argument, NULL, 'L'}, {"nodes", required_argument, NULL, 'n'},
};

static bool parse_size(const char *text, int64_t *bytes)
{
    static const char units[] = "KMGT";
    char *end;
    double size = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    size *= unit ? (double)(1LL << 10 * (unit - units + 1)) : 1;
    end += unit != NULL;
    if (!(size >= 1 && size < 0x1p61) || (*end && strcasecmp(end, "B") != 0 && strcasecmp(end, "iB") != 0))
        return false;
    *bytes = (int64_t)size;
    return true;
}

static bool parse_seconds(const char *text, double *seconds)
{
    char *end;
    *seconds = strtod(text, &end);
    return *end == '\0' && *seconds > 0 && *seconds < 1e9;
}

/* Returns what the option takes, if `value` is not that. */
static const char *take_value(st_arguments *arguments, int letter, const char *value)
{
    switch (letter) {
    case 'o':
        arguments->output = value;
        return *value ? NULL : "a directory";
    case 'S':
        return st_parse_count(value, &arguments->snapshot_every) && arguments->snapshot_every
                   ? NULL
                   : "a number from 1 up";
    case 'E':
        arguments->events = value;
        return st_steps_valid(value) ? NULL : "steps such as 14, 10-12,20 or all";
    case 'T':
        return parse_seconds(value, &arguments->hang_timeout) ? NULL : "a positive number of seconds";
    case 'H':
        arguments->kill_on_hang = strcmp(value, "kill") == 0;
        return arguments->kill_on_hang || strcmp(value, "wait") == 0 ? NULL : "wait or kill";
    case 'B':
        return parse_size(value, &arguments->disk_budget) ? NULL : "a size such as 500M or 20G";
    case 'U':
        arguments->replay.under = value;
        arguments->replay.verbose = true;
        return *value ? NULL : "a command";
    case 'I':
        arguments->run_id = value;
        return *value ? NULL : "a name";
    case 'L':
        arguments->replay.launcher = value;
        return value[strspn(value, " \t")] ? NULL : "a command";
    case 'n':
        return st_parse_count(value, &arguments->replay.nodes) && arguments->replay.nodes
                   ? NULL
                   : "a number from 1 up";
    case 'w':
        arguments->replay.withhold = value;
        return st_withhold_check(value);
    default: {
        int64_t *number = letter == 's'   ? &arguments->step
                          : letter == 'f' ? &arguments->from
                          : letter == 'a' ? &arguments->attempt
                                          : &arguments->rank;
        return st_parse_count(value, number) ? NULL : "a number from 0 up";
    }
    }
}

static bool take_option(st_arguments *arguments, int letter, st_error *error)
{
    arguments->deterministic |= letter == 'D';
    arguments->replay.no_jump |= letter == 'J';
    arguments->replay.allow_network |= letter == 'N';
    arguments->replay.verbose |= letter == 'v';
    arguments->replay.on_stream |= letter == 'O';
    arguments->launch_ring |= letter == 'R';
    arguments->list |= letter == 'l';
    for (size_t i = 0; i < ST_COUNT(all_options); i++) {
        const struct option *option = &all_options[i];
        const char *wanted =
            option->val == letter && option->has_arg ? take_value(arguments, letter, optarg) : NULL;
        if (wanted)
            return st_fail(error, "--%s takes %s%s, not \"%s\"", option->name,
                           letter == 'w' ? "some of " : "", wanted, optarg);
    }
    return true;
}

bool st_parse_arguments(st_arguments *arguments, const st_command *command, int argc, char **argv,
                        bool *wants_help, st_error *error)
{
    *arguments =
        (st_arguments){.reporter = &st_text_reporter, .step = -1, .from = -1, .rank = -1, .attempt = -1};
    struct option options[ST_COUNT(all_options) + 1] = {all_options[0]};
    for (size_t i = 1, count = 1; i < ST_COUNT(all_options); i++)
        if (strchr(command->options, all_options[i].val))
            options[count++] = all_options[i];
    /* Known first, so that a mistake in the other arguments is reported as JSON too. */
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0 && strchr(command->options, 'j'); i++)
        if (strcmp(argv[i], "--json") == 0)
            arguments->reporter = &st_json_reporter;

    opterr = 0;
    const char *letters = strchr(command->options, 'o') ? "+:ho:" : "-:h";
    for (int letter; (letter = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        if ((*wants_help = letter == 'h'))
            return true;
        if (letter == '?' || letter == ':')
            return st_fail(error, letter == '?' ? "unknown option %s" : "%s needs a value", argv[optind - 1]);
        if (letter == 1 && arguments->trace_count == command->most_traces)
            return st_fail(error, "unexpected argument \"%s\"", optarg);
        if (letter == 'j')
            arguments->reporter = &st_json_reporter;
        else if (letter == 1)
            arguments->traces[arguments->trace_count++] = optarg;
        else if (!take_option(arguments, letter, error))
            return false;
    }
    arguments->replay.command = arguments->command = optind < argc ? argv + optind : NULL;
    if (arguments->command && !strchr(command->options, 'c'))
        return st_fail(error, "unexpected argument \"%s\"", argv[optind]);
    if (arguments->replay.nodes && !arguments->replay.launcher)
        return st_fail(error, "--nodes needs --launcher");
    return arguments->trace_count >= command->least_traces ||
           st_fail(error, "%s needs %s", command->name, command->least_traces > 1 ? "two traces" : "a trace");
}
