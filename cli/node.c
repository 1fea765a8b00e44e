#include "cli/cli.h"
#include "replay/deputy.h"

static int run(const st_arguments *arguments, st_error *error)
{
    return st_deputy_serve(arguments->trace_count ? arguments->traces[0] : "", error) ? ST_EXIT_OK : -1;
}

const st_command st_node_command = {
    .name = "node",
    .help = "Usage: steptrace node TICKET\n\n"
            "Runs one node's ranks for replay or bisect, which start it through their --launcher.\n"
            "\nExample:\n  steptrace replay run --step 14 --launcher 'srun -N 2 --ntasks-per-node 1'\n",
    .options = "",
    .most_traces = 1,
    .run = run,
};
