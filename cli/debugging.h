/* What replay's --pdb, --under, --event and --debug-rank do. */
#ifndef ST_CLI_DEBUGGING_H
#define ST_CLI_DEBUGGING_H

#include "cli/cli.h"

#define ST_DEBUGGING_OPTIONS " pdb event debug-rank"

#define ST_DEBUGGING_HELP \
    "  --pdb E          stop in pdb before event E, as bisect and --list number it\n" \
    "  --under TOOL     run the job under gdb, cuda-gdb, compute-sanitizer or other shell words\n" \
    "  --event E        with gdb or cuda-gdb, stop before that event\n" \
    "  --debug-rank R   give only this rank the tool or pdb, while the others run and wait for it\n"

/* Completes a request whose steps and options are set. */
bool st_prepare_debugging(st_request *request, st_trace *trace, const st_arguments *arguments,
                          st_error *error);

/* Adds notes on a session in a debugger. False if the event to stop at never came. */
bool st_conclude_debugging(st_replay *replay, const st_request *request, st_error *error);

#endif
