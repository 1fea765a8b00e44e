/* What the subcommands do when they are given a pack in place of a trace. */
#ifndef ST_CLI_PACK_H
#define ST_CLI_PACK_H

#include "cli/cli.h"
#include "pack/pack.h"

/* Opens the first operand, which must hold any step and rank that were given. Close it even if this fails. */
bool st_open_pack_argument(st_pack *pack, const st_arguments *arguments, st_error *error);

/* Both return the exit status, or -1 with `error` set. The runner's options are those of `arguments`. */
int st_show_pack(const char *path, const st_arguments *arguments, st_error *error);
int st_replay_pack(const st_arguments *arguments, const st_runner *runner, st_error *error);

bool st_is_pack_device(const char *text);

#define ST_PACK_OPTIONS(runner) \
    {"device", ST_TAKES_TEXT, &(runner).device, "cpu", st_is_pack_device}, \
    { \
        "import", ST_TAKES_TEXT, &(runner).imports, "modules, separated by commas", NULL \
    }

#define ST_PACK_HELP \
    "\nA pack runs with PyTorch alone, in the Python that has steptrace, or the one after --.\n" \
    "  --device cpu     run a GPU's step on the CPU, as happens where there is no GPU\n" \
    "  --import MODULES import these, to run the custom operators that they register\n"

#endif
