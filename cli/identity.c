#include "cli/identity.h"

#include "base/environment.h"
#include "base/steps.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* As the options of torchrun, deepspeed and accelerate give it, or their variables. What is not given is "".
 */
typedef struct {
    const char *id, *endpoint, *address, *port, *nodes, *node, *script;
} rendezvous;

/* A word may be a whole command line, as after `bash -c`. */
static st_strings split_words(char *const *command)
{
    st_strings words = {0};
    for (; *command; command++) {
        char *copy = st_format("%s", *command);
        for (char *rest = copy, *word; (word = strsep(&rest, " \t\n=\"'\\"));)
            if (*word)
                ST_ADD(words, st_format("%s", word));
        free(copy);
    }
    return words;
}

/* The first of these that is set. The list ends with NULL. */
static const char *variable(const char *const *names)
{
    for (; *names; names++) {
        const char *value = getenv(*names);
        if (value && *value)
            return value;
    }
    return "";
}

#define VARIABLE(...) variable((const char *[]){__VA_ARGS__, NULL})

static const char *option(const st_strings *words, const char *pattern, const char *otherwise)
{
    for (size_t i = 0; i + 1 < words->count; i++)
        if (fnmatch(pattern, words->items[i], FNM_EXTMATCH) == 0 && words->items[i + 1][0] != '$')
            return words->items[i + 1];
    return otherwise;
}

static const char *find_script(const st_strings *words)
{
    for (size_t i = 0; i < words->count; i++)
        if (fnmatch("*.py", words->items[i], 0) == 0)
            return basename(words->items[i]);
    return "";
}

static rendezvous find_rendezvous(const st_strings *words)
{
    rendezvous found = {
        .id = option(words, "--rdzv[-_]id", VARIABLE("PET_RDZV_ID", "TORCHELASTIC_RUN_ID")),
        .endpoint = option(words, "--rdzv[-_]endpoint", VARIABLE("PET_RDZV_ENDPOINT")),
        .address = option(words, "--@(master[-_]addr|main[-_]process[-_]ip)",
                          VARIABLE("PET_MASTER_ADDR", "MASTER_ADDR")),
        .port =
            option(words, "--@(master|main[-_]process)[-_]port", VARIABLE("PET_MASTER_PORT", "MASTER_PORT")),
        .nodes = option(words, "--@(nnodes|num[-_]nodes|num[-_]machines)", VARIABLE("PET_NNODES", "NNODES")),
        .node = option(words, "--@(node|machine)[-_]rank", VARIABLE("PET_NODE_RANK", "NODE_RANK")),
        .script = find_script(words),
    };
    found.id = strcmp(found.id, "none") == 0 ? "" : found.id; /* torchrun's default */
    return found;
}

/* torchrun takes MIN:MAX, and deepspeed has the number in its host file. */
static int64_t count_nodes(const rendezvous *meeting)
{
    const char *most = strchr(meeting->nodes, ':');
    int64_t count = 0;
    if (!*meeting->id && !*meeting->endpoint && !*meeting->address && !*meeting->node)
        return 1; /* a script's own --num-nodes may be those of a graph */
    if (st_parse_count(most ? most + 1 : meeting->nodes, &count) && count)
        return count;
    return *meeting->node && *meeting->address ? 2 : 1;
}

/* NULL if there is one node and no scheduler. */
static char *name_run(const rendezvous *meeting, st_task task)
{
    const char *slurm = VARIABLE("SLURM_JOB_ID", "SLURM_JOBID");
    const char *mpi = VARIABLE("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_JOBID", "PALS_APID");
    if (*slurm)
        return st_format("slurm %s %s", VARIABLE("SLURM_CLUSTER_NAME"), slurm);
    if (task.count <= 1 && count_nodes(meeting) == 1)
        return NULL;
    if (*mpi)
        return st_format("mpi %s", mpi);
    if (*meeting->id) /* the endpoint may be "localhost" on its own node */
        return st_format("rendezvous %s", meeting->id);
    if (*meeting->endpoint)
        return st_format("endpoint %s %s", meeting->endpoint, meeting->script);
    return st_format("address %s %s %s", meeting->address, meeting->port, meeting->script);
}

/* Returns whether a launcher gave it, since several nodes can have one host name. */
static bool name_seat(st_identity *identity, const rendezvous *meeting, st_task task)
{
    char place[HOST_NAME_MAX + 1] = "";
    int64_t node = 0;
    bool is_numbered = st_parse_count(meeting->node, &node);
    if (is_numbered)
        snprintf(place, sizeof place, "%" PRId64, node);
    else
        gethostname(place, sizeof place - 1);
    place[strcspn(place, ".")] = '\0';
    for (char *at = place; *at; at++)
        *at = isalnum((unsigned char)*at) ? *at : '-';
    /* The end of a long name is what tells the hosts of a cluster apart. */
    const char *end = place + (strlen(place) > 24 ? strlen(place) - 24 : 0);
    if (task.index < 0)
        snprintf(identity->seat, sizeof identity->seat, "%.24s", end);
    else
        snprintf(identity->seat, sizeof identity->seat, "%.24s.%" PRId64, end, task.index);
    return is_numbered || task.index >= 0;
}

/* A launcher's own variables are here only if it started `record` once for each task. */
static int64_t count_local_writers(st_task task)
{
    int64_t count = 0;
    if (st_parse_count(
            VARIABLE("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"),
            &count) &&
        count)
        return count;
    int64_t nodes = st_environment_count("SLURM_STEP_NUM_NODES", 0);
    return nodes && task.count > nodes ? task.count / nodes : 1;
}

bool st_identity_find(st_identity *identity, char *const *command, const char *given)
{
    st_strings words = split_words(command);
    rendezvous meeting = find_rendezvous(&words);
    st_task task = st_own_task();
    int64_t nodes = count_nodes(&meeting);
    *identity = (st_identity){.requeues = st_environment_count("SLURM_RESTART_COUNT", 0),
                              .writers = task.count > nodes ? task.count : nodes,
                              .local_writers = count_local_writers(task)};
    bool is_numbered = name_seat(identity, &meeting, task);
    if (given)
        identity->rejoining = ST_REJOINS_ALWAYS;
    else if ((!is_numbered && nodes > 1) || st_environment_count("TORCHELASTIC_MAX_RESTARTS", 0))
        identity->rejoining = ST_REJOINS_UNFINISHED;
    char *name = given ? st_format("given %s", given) : name_run(&meeting, task);
    st_strings_free(&words);
    if (!name)
        return false;
    st_digest digest = st_digest_bytes(name, strlen(name));
    snprintf(identity->run, sizeof identity->run, "%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
    free(name);
    return true;
}
