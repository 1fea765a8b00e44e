#include "base/steps.h"
#include "cli/cli.h"
#include "replay/plan.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MOST_OPTIONS = 40,
    FIRST_CODE = 256 /* of getopt's, past the letters */
};

typedef struct {
    st_option items[MOST_OPTIONS];
    struct option for_getopt[MOST_OPTIONS + 2];
    int count;
    bool json;
    const char *on_hang;
} option_table;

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

static bool is_answer_to_hang(const char *text)
{
    return strcmp(text, "wait") == 0 || strcmp(text, "kill") == 0;
}

static bool is_withholdable(const char *text)
{
    return !st_withhold_check(text);
}

/* Returns what the option takes, if `value` is not that. */
static const char *take_value(const st_option *option, const char *value)
{
    switch (option->takes) {
    case ST_TAKES_NOTHING:
        *(bool *)option->place = true;
        return NULL;
    case ST_TAKES_TEXT:
        *(const char **)option->place = value;
        return value[strspn(value, " \t")] && (!option->is_valid || option->is_valid(value)) ? NULL
                                                                                             : option->wanted;
    case ST_TAKES_COUNT:
        return st_parse_count(value, option->place) ? NULL : "a number from 0 up";
    case ST_TAKES_POSITIVE:
        return st_parse_count(value, option->place) && *(int64_t *)option->place ? NULL
                                                                                 : "a number from 1 up";
    case ST_TAKES_SIZE:
        return parse_size(value, option->place) ? NULL : "a size such as 500M or 20G";
    default:
        return parse_seconds(value, option->place) ? NULL : "a positive number of seconds";
    }
}

static void add_option(option_table *table, st_option option)
{
    st_need(table->count < MOST_OPTIONS);
    table->for_getopt[table->count + 1] =
        (struct option){option.name, option.takes != ST_TAKES_NOTHING, NULL, FIRST_CODE + table->count};
    table->items[table->count++] = option;
}

static bool takes(const st_command *command, const char *name)
{
    char names[512];
    char wanted[64];
    snprintf(names, sizeof names, " %s ", command->options);
    snprintf(wanted, sizeof wanted, " %s ", name);
    return strstr(names, wanted) != NULL;
}

static void fill_table(option_table *table, const st_command *command, st_arguments *arguments)
{
    static char classes[320];
    snprintf(classes, sizeof classes, "some of %s", st_withhold_check(""));
    st_replay_options *replay = &arguments->replay;
    const st_option shared[] = {
        {"output", ST_TAKES_TEXT, &arguments->output, "a path", NULL}, /* first, since it is -o too */
        {"json", .place = &table->json},
        {"step", ST_TAKES_COUNT, .place = &arguments->step},
        {"from", ST_TAKES_COUNT, .place = &arguments->from},
        {"rank", ST_TAKES_COUNT, .place = &arguments->rank},
        {"event", ST_TAKES_COUNT, .place = &arguments->event},
        {"attempt", ST_TAKES_COUNT, .place = &arguments->attempt},
        {"list", .place = &arguments->list},
        {"junit", ST_TAKES_TEXT, &arguments->summaries.junit, "a path", NULL},
        {"markdown", ST_TAKES_TEXT, &arguments->summaries.markdown, "a path", NULL},

        {"run-id", ST_TAKES_TEXT, &arguments->run_id, "a name", NULL},
        {"snapshot-every", ST_TAKES_POSITIVE, .place = &arguments->snapshot_every},
        {"events", ST_TAKES_TEXT, &arguments->events, "steps such as 14, 10-12,20 or all", st_steps_valid},
        {"hang-timeout", ST_TAKES_SECONDS, .place = &arguments->hang_timeout},
        {"on-hang", ST_TAKES_TEXT, &table->on_hang, "wait or kill", is_answer_to_hang},
        {"disk-budget", ST_TAKES_SIZE, .place = &arguments->disk_budget},
        {"deterministic", .place = &arguments->deterministic},
        {"launch-ring", .place = &arguments->launch_ring},

        {"withhold", ST_TAKES_TEXT, &replay->withhold, classes, is_withholdable},
        {"under", ST_TAKES_TEXT, &replay->under, "a command", NULL},
        {"pdb", ST_TAKES_COUNT, .place = &arguments->pdb},
        {"debug-rank", ST_TAKES_COUNT, .place = &arguments->debug_rank},
        {"launcher", ST_TAKES_TEXT, &replay->launcher, "a command", NULL},
        {"nodes", ST_TAKES_POSITIVE, .place = &replay->nodes},
        {"no-jump", .place = &replay->no_jump},
        {"allow-network", .place = &replay->allow_network},
        {"verbose", .place = &replay->verbose},
        {"rounding", .place = &replay->rounding},
        {"on-stream", .place = &replay->on_stream},
    };
    for (size_t i = 0; i < ST_COUNT(shared); i++)
        if (takes(command, shared[i].name))
            add_option(table, shared[i]);
    for (const st_option *own = command->own; own && own->name; own++)
        add_option(table, *own);
}

/* Known first, so that a mistake in the other arguments is reported as JSON too. */
static bool asks_for_json(const st_command *command, char **words)
{
    for (; *words && strcmp(*words, "--") != 0; words++)
        if (strcmp(*words, "--json") == 0)
            return takes(command, "json");
    return false;
}

static bool check_whole(const st_arguments *arguments, const st_command *command, st_error *error)
{
    if (arguments->command && !command->takes_command)
        return st_fail(error, "unexpected argument \"%s\"", arguments->command[0]);
    if (arguments->replay.nodes && !arguments->replay.launcher)
        return st_fail(error, "--nodes needs --launcher");
    return arguments->trace_count >= command->least_traces ||
           st_fail(error, "%s needs %s", command->name,
                   command->operands           ? command->operands
                   : command->least_traces > 1 ? "two traces"
                                               : "a trace");
}

bool st_parse_arguments(st_arguments *arguments, const st_command *command, int argc, char **argv,
                        bool *wants_help, st_error *error)
{
    *arguments = (st_arguments){
        .step = -1, .from = -1, .rank = -1, .event = -1, .attempt = -1, .pdb = -1, .debug_rank = -1};
    arguments->reporter = asks_for_json(command, argv) ? &st_json_reporter : &st_text_reporter;
    option_table table = {.for_getopt = {{"help", no_argument, NULL, 'h'}}, .on_hang = "wait"};
    fill_table(&table, command, arguments);
    /* Where nothing else can stand, the job's command needs no "--" before it. */
    char letters[] = {command->most_traces ? '-' : '+',      ':', 'h',
                      takes(command, "output") ? 'o' : '\0', ':', '\0'};
    opterr = 0;
    for (int code; (code = getopt_long(argc, argv, letters, table.for_getopt, NULL)) != -1;) {
        if ((*wants_help = code == 'h'))
            return true;
        if (code == '?' || code == ':')
            return st_fail(error, code == '?' ? "unknown option %s" : "%s needs a value", argv[optind - 1]);
        if (code == 1 && arguments->trace_count == command->most_traces)
            return st_fail(error, "unexpected argument \"%s\"", optarg);
        if (code == 1) {
            arguments->traces[arguments->trace_count++] = optarg;
            continue;
        }
        const st_option *option = &table.items[code == 'o' ? 0 : code - FIRST_CODE];
        const char *wanted = take_value(option, optarg);
        if (wanted)
            return st_fail(error, "--%s takes %s, not \"%s\"", option->name, wanted, optarg);
    }
    if (table.json)
        arguments->reporter = &st_json_reporter;
    arguments->kill_on_hang = strcmp(table.on_hang, "kill") == 0;
    arguments->replay.verbose |= arguments->replay.under != NULL;
    arguments->replay.command = arguments->command = optind < argc ? argv + optind : NULL;
    return check_whole(arguments, command, error);
}
