#include "base/secrets.h"
#include "base/text.h"
#include "cli/cli.h"
#include "replay/processes.h"

#include <errno.h>
#include <string.h>

/* Those without a summary are not for people to type. */
#define EACH_COMMAND(X) \
    X(record, "run a job, unedited, and keep a trace of it") \
    X(show, "a trace's steps, ranks, status and symptom") \
    X(snapshot, "ask a running job for a snapshot now") \
    X(replay, "run one step again with every operator and kernel hashed") \
    X(gather, "keep what the ranks receive in a step, so that one can replay it alone") \
    X(bisect, "find the cause of a failure, or where two runs part") \
    X(try, "run a failure's steps with your fix, and see whether it is gone") \
    X(flaky, "repeat a step, and find what sets its failures apart from its passes") \
    X(diff, "compare two traces without running anything") \
    X(pack, "put one rank's step in a file that replays with PyTorch alone") \
    X(baseline, "run a job and keep its digests, small enough to commit") \
    X(check, "run a job against a baseline, and find where and why they part") \
    X(commits, "find the commit, step, rank, kernel and line that changed the result") \
    X(events, "list the operators and kernels that a trace holds of a step") \
    X(report, "write a trace's verdict as a page, or as a timeline for Perfetto") \
    X(dump, "write stored tensors, or those of any event, to a file") \
    X(repro, "write one operator's call as a script that needs only PyTorch") \
    X(verify, "check a trace's integrity") \
    X(doctor, "what works on this machine, and what cannot be observed") \
    X(node, "")
#define DECLARE(name, summary) extern const st_command st_##name##_command;
#define ROW(name, summary) {&st_##name##_command, summary},

EACH_COMMAND(DECLARE)
static const struct {
    const st_command *command;
    const char *summary;
} commands[] = {EACH_COMMAND(ROW)};

static void print_help(FILE *to)
{
    fputs("Usage: steptrace COMMAND [OPTIONS]\n\n"
          "Records a training job, replays one step bit for bit, and finds the first bad kernel.\n\n",
          to);
    for (size_t i = 0; i < ST_COUNT(commands); i++)
        if (commands[i].summary[0])
            fprintf(to, "  %-9s %s\n", commands[i].command->name, commands[i].summary);
    fputs("\nExample:\n"
          "  steptrace record -o run -- python train.py\n"
          "  steptrace bisect run\n\n"
          "Apart from record, the exit status is 0 for nothing wrong, 1 for a finding, 125 for\n"
          "inconclusive, and 2 for bad usage or unreadable input. See steptrace COMMAND --help.\n",
          to);
}

static int run(const st_command *command, int argc, char **argv)
{
    st_arguments arguments;
    st_error error = {0};
    bool wants_help = false;
    int status = -1;
    if (!st_parse_arguments(&arguments, command, argc, argv, &wants_help, &error))
        st_error_set(&error, "%s. Next: steptrace %s --help", error.text, command->name);
    else if (wants_help)
        return fputs(command->help, stdout) < 0;
    else
        status = command->run(&arguments, &error);
    if (status >= 0)
        return status;
    if (error.damage)
        st_error_set(&error,
                     "%s. Next: steptrace verify lists all the damage; copy the trace again from its source",
                     error.text);
    st_say("%s", error.text);
    if (arguments.reporter->error)
        arguments.reporter->error(error.text);
    return ST_EXIT_USAGE;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return ST_EXIT_USAGE;
    }
    for (size_t i = 0; i < ST_COUNT(commands); i++)
        if (strcmp(argv[1], commands[i].command->name) == 0)
            return run(commands[i].command, argc - 1, argv + 1);
    if (strcmp(argv[1], "--version") == 0) {
        st_path probe;
        puts("steptrace " STEPTRACE_VERSION);
        if (!st_installed_path(probe, "libsteptrace_probe.so", &(st_error){0}))
            st_say("this build has no CUDA path, so kernels are not observed. Next: steptrace doctor");
    } else if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0) {
        print_help(stdout);
    } else {
        st_say("there is no command \"%s\". Next: steptrace --help", argv[1]);
        return ST_EXIT_USAGE;
    }
    return ST_EXIT_OK;
}

int main(int argc, char **argv)
{
    st_spare_inherited_children();
    st_secrets_learn();
    int status = dispatch(argc, argv);
    if (fflush(stdout) == 0)
        return status;
    st_say("cannot write the output: %s", strerror(errno));
    return ST_EXIT_USAGE;
}
