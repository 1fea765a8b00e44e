#include "replay/one_gpu.h"

#include "base/steps.h"
#include "base/text.h"
#include "base/value.h"
#include "replay/meeting.h"
#include "store/cursor.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#define LOCAL_RANKS "@(LOCAL_RANK|SLURM_LOCALID|@(OMPI|MV2)_COMM_WORLD_LOCAL_RANK|MPI_LOCALRANKID)"

static void replace_text(st_log *log, size_t index, const char *text)
{
    st_log_add_text(log, 0, "", text);
    st_need(!log->exhausted);
    log->entries.items[log->entries.count - 1].value_count--;
    const st_value *added = &log->values.items[--log->values.count];
    log->values.items[index].summary = added->summary;
    log->values.items[index].layout = added->layout;
}

static bool is_local_rank(const st_log *launch, const st_value *value)
{
    return value->role == STEPTRACE_ENVIRONMENT &&
           fnmatch(LOCAL_RANKS, st_log_text(launch, value->name), FNM_EXTMATCH) == 0;
}

/* The highest, since a launcher that runs once on each node is that node's task 0. */
static int64_t local_rank_of(const st_log *launch)
{
    int64_t highest = 0;
    ST_EACH_VALUE (value, launch, launch->entries.items) {
        char *text = is_local_rank(launch, value) ? st_value_bytes(launch, value) : NULL;
        int64_t number = 0;
        if (text && st_parse_count(text, &number) && number > highest)
            highest = number;
        free(text);
    }
    return highest;
}

static void make_local_rank_zero(st_log *launch)
{
    for (size_t i = 0; i < launch->entries.items[0].value_count; i++) {
        const st_value *value = &launch->values.items[i];
        char *word = value->role == STEPTRACE_ARGUMENT ? st_value_bytes(launch, value) : NULL;
        if (word && fnmatch("--local[-_]rank=*", word, 0) == 0)
            replace_text(launch, i, word[strlen("--local")] == '-' ? "--local-rank=0" : "--local_rank=0");
        else if (is_local_rank(launch, value))
            replace_text(launch, i, "0");
        free(word);
    }
}

/* `device` ends a string in the text, as in ["tensor", "weight", "cuda:5"]. */
static void move_tree(st_log *points, size_t index, const char *device)
{
    static const char zero[] = "cuda:0\"";
    char *text = st_value_bytes(points, &points->values.items[index]);
    char *at = text ? strstr(text, device) : NULL;
    bool is_named = at != NULL;
    for (; at; at = strstr(at + 1, device)) {
        memmove(at + strlen(zero), at + strlen(device), strlen(at + strlen(device)) + 1);
        memcpy(at, zero, sizeof zero - 1);
    }
    if (is_named)
        replace_text(points, index, text);
    free(text);
}

/* False if the job had no such device. */
static bool move_generators(st_log *points, int64_t local)
{
    st_short name;
    snprintf(name.text, sizeof name.text, "torch.cuda:%" PRId64, local);
    st_string own = st_log_intern(points, name.text);
    st_string first = st_log_intern(points, "torch.cuda:0");
    st_value *end = points->values.items + points->values.count;
    bool is_used = false;
    for (const st_value *value = points->values.items; value < end; value++)
        is_used |= value->name == own;
    for (st_value *value = points->values.items; is_used && value < end; value++)
        value->name = value->name == own ? first : value->name == first ? own : value->name;
    return is_used;
}

void st_fit_to_gpus(st_rank_plan *rank)
{
    st_log *launch = &rank->launch;
    const st_value *visible =
        st_value_find(launch, launch->entries.items, STEPTRACE_ENVIRONMENT, "CUDA_VISIBLE_DEVICES");
    if (visible)
        launch->values.items[visible - launch->values.items].role = STEPTRACE_SETTING;
    int64_t local = local_rank_of(launch);
    char *own = st_gpu_share((size_t)local, 1, (size_t)local + 1);
    bool is_there = own != NULL;
    free(own);
    if (local == 0 || is_there || !move_generators(&rank->points, local))
        return;
    st_say("this machine has no cuda:%" PRId64 ", so the rank runs on cuda:0, with LOCAL_RANK=0", local);
    make_local_rank_zero(launch);
    st_short device;
    snprintf(device.text, sizeof device.text, "cuda:%" PRId64 "\"", local);
    for (size_t i = 0; i < rank->points.values.count; i++)
        if (st_value_is_text(&rank->points, &rank->points.values.items[i]))
            move_tree(&rank->points, i, device.text);
}
