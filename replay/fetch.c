#include "replay/fetch.h"

#include "base/text.h"
#include "replay/fleet.h"
#include "replay/scratch.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_OF_NODE "?(attempt-+([0-9])/rank-+([0-9])/)+([-_a-z0-9]).+([a-z0-9])"

static bool is_file_of_node(const char *name)
{
    return fnmatch(FILE_OF_NODE, name, FNM_EXTMATCH) == 0;
}

static bool send_name(const st_channel *channel, const char *name, st_error *error)
{
    st_path padded = "";
    st_path_set(padded, "%s", name);
    return st_send(channel, ST_NAME, padded, sizeof padded, error);
}

static bool receive_name(const st_channel *channel, st_path name, st_error *error)
{
    bool received = st_receive(channel, ST_NAME, name, sizeof(st_path), error);
    name[received ? PATH_MAX - 1 : 0] = '\0';
    return received;
}

static bool send_directory(const st_channel *channel, const st_store *store, const char *node,
                           st_error *error)
{
    if (chdir(store->root) != 0 || chdir(node) != 0)
        return st_fail(error, "cannot enter %s/%s: %s", store->root, node, strerror(errno));
    glob_t files = {0};
    glob("{*,attempt-*/rank-*/*}", GLOB_BRACE, NULL, &files);
    bool sent = true;
    for (size_t i = 0; sent && i < files.gl_pathc; i++) {
        const char *name = files.gl_pathv[i];
        sent = !is_file_of_node(name) ||
               (send_name(channel, name, error) && st_send_file(channel, name, UINT64_MAX, error));
    }
    globfree(&files);
    return sent && send_name(channel, "", error);
}

/* A copy of a node that is still running would never be brought up to date. */
static bool is_worth_offering(st_store *store, const char *name)
{
    st_error ignored = {0};
    st_node node = {.name = st_format("%s", name)};
    bool is_worth = st_node_read(store, &node, &ignored) && !node.running;
    st_node_free(&node);
    return is_worth;
}

bool st_fetch_serve(const st_channel *channel, st_error *error)
{
    st_search search;
    if (!st_receive(channel, ST_SEARCH, &search, sizeof search, error))
        return false;
    st_store store = {.shown = search.paths[0]};
    memcpy(store.run, search.run, sizeof store.run);
    st_strings names = {0};
    for (size_t i = 0; i < ST_COUNT(search.paths) && names.count == 0; i++)
        if (realpath(search.paths[i], store.root))
            st_list_nodes(store.root, &names);
    bool served = true;
    for (size_t i = 0; served && i < names.count; i++) {
        char wanted = 0;
        served =
            !is_worth_offering(&store, names.items[i]) ||
            (send_name(channel, names.items[i], error) && st_receive(channel, ST_ANSWER, &wanted, 1, error) &&
             (!wanted || send_directory(channel, &store, names.items[i], error)));
    }
    st_strings_free(&names);
    return served && send_name(channel, "", error);
}

static bool receive_files(const st_channel *channel, const char *directory, st_error *error)
{
    for (st_path name; receive_name(channel, name, error);) {
        st_path path;
        if (!name[0])
            return true;
        if (!is_file_of_node(name) || !st_path_set(path, "%s/%s", directory, name))
            return st_fail(error, "%s sent a file that no trace has. Next: copy its directory yourself",
                           channel->peer);
        for (char *slash = path + strlen(directory); (slash = strchr(slash + 1, '/')); *slash = '/') {
            *slash = '\0';
            mkdir(path, 0700);
        }
        if (!st_receive_file(channel, path, error))
            return false;
    }
    return false;
}

/* The directory appears whole or not at all. */
static bool receive_directory(const st_channel *channel, const st_store *store, const char *node,
                              st_error *error)
{
    st_path path;
    st_path partial;
    st_say("copying %s from %s into %s", node, channel->peer, store->shown);
    if (!st_path_set(path, "%s/%s", store->root, node) ||
        !st_path_set(partial, "%s.%d.partial", path, getpid()) || mkdir(partial, 0700) != 0)
        return st_fail(error, "cannot add to %s: %s. Next: copy the nodes' directories together elsewhere",
                       store->shown, strerror(errno));
    bool received =
        receive_files(channel, partial, error) &&
        (rename(partial, path) == 0 || st_fail(error, "cannot write %s: %s", path, strerror(errno)));
    if (!received)
        st_scratch_remove(partial);
    return received;
}

static bool fetch_from(const st_channel *channel, const st_store *store, st_error *error)
{
    st_search search = {0};
    st_path_set(search.paths[0], "%s", store->shown);
    st_path_set(search.paths[1], "%s", store->root);
    memcpy(search.run, store->run, sizeof search.run);
    if (!st_send(channel, ST_SEARCH, &search, sizeof search, error))
        return false;
    for (st_path name; receive_name(channel, name, error);) {
        if (!name[0])
            return true;
        char wanted = (char)(st_is_node_name(name) && !st_store_has(store, name));
        if (!st_send(channel, ST_ANSWER, &wanted, 1, error) ||
            (wanted && !receive_directory(channel, store, name, error)))
            return false;
    }
    return false;
}

/* If the nodes that are not here had as many ranks as those that are. */
static size_t likely_nodes(const st_trace *trace)
{
    size_t here = 0;
    for (size_t i = 0; i < trace->nodes.count; i++)
        here += st_trace_involves(trace, &trace->nodes.items[i]);
    return ((size_t)trace->world_size * here + trace->ranks.count - 1) / trace->ranks.count;
}

bool st_fetch_nodes(const st_trace *trace, const st_replay_options *options, st_error *error)
{
    st_supervision supervision;
    st_path scratch = "";
    st_fleet fleet = {0};
    st_say("%s is missing ranks; looking for them on the nodes", trace->store.shown);
    st_supervision_begin(&supervision);
    bool fetched = st_scratch_make(scratch, error) &&
                   st_fleet_open(&fleet, options, likely_nodes(trace), scratch, &supervision, error);
    for (size_t i = 0; fetched && i < fleet.nodes.count; i++)
        fetched = fetch_from(&fleet.nodes.items[i].channel, &trace->store, error);
    st_fleet_close(&fleet);
    if (scratch[0])
        st_scratch_remove(scratch);
    st_supervision_end(&supervision);
    return fetched;
}
