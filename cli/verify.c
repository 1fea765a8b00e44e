#include "base/text.h"
#include "cli/pack.h"

static bool verify_pack(st_verification *result, const char *path, st_error *error)
{
    st_pack pack;
    bool opened = st_pack_open(&pack, path, error);
    result->files = 1;
    for (size_t i = 0; i < pack.log.blobs.count; i++)
        result->bytes += pack.log.blobs.items[i].size;
    st_pack_close(&pack);
    return opened;
}

static bool verify_trace(st_verification *result, st_trace *trace, const char *path, st_error *error)
{
    if (!st_trace_open(trace, path, error) && !error->damage)
        return false;
    error->damage = false;
    return st_verify(result, trace, error);
}

static int run(const st_arguments *arguments, st_error *error)
{
    const char *path = arguments->traces[0];
    st_trace trace = {0};
    st_verification result = {0};
    bool checked =
        st_is_pack(path) ? verify_pack(&result, path, error) : verify_trace(&result, &trace, path, error);
    if (!checked && error->damage) {
        ST_ADD(result.problems, st_format("%s", error->text));
        checked = true;
    }
    if (checked)
        arguments->reporter->verification(path, &result);
    if (checked && trace.missing.count)
        st_say("only the ranks that have files were checked. Next: steptrace show %s",
               st_quote_path(path).text);
    int status = !checked ? -1 : result.problems.count ? ST_EXIT_FINDING : ST_EXIT_OK;
    st_strings_free(&result.problems);
    st_trace_close(&trace);
    return status;
}

const st_command st_verify_command = {
    .name = "verify",
    .help = "Usage: steptrace verify DIR|PACK [--json]\n\n"
            "Checks every byte of a trace or a pack against its digests, and that no file is missing.\n"
            "Exits with 1 if it is damaged.\n\nExample:\n  steptrace verify run\n",
    .options = "json",
    .least_traces = 1,
    .most_traces = 1,
    .run = run,
};
