#include "replay/meeting.h"

#include "base/array.h"
#include "capture/recorder/job.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

/* For the adapter: a URL, a space, and the number of ranks. */
#define RENDEZVOUS "STEPTRACE_RENDEZVOUS"

st_meeting st_meeting_here(size_t ranks, unsigned port)
{
    return (st_meeting){.ranks = ranks, .address = "127.0.0.1", .port = port};
}

/* Whether the first name in a list is that of an interface here, other than the loopback. */
static bool names_interface(const char *list, bool as_prefix)
{
    size_t length = strcspn(list, ",");
    struct if_nameindex *all = if_nameindex();
    bool found = false;
    for (const struct if_nameindex *each = all; each && each->if_name; each++)
        found |= strncmp(each->if_name, list, length) == 0 && (as_prefix || !each->if_name[length]) &&
                 strcmp(each->if_name, "lo") != 0;
    if (all)
        if_freenameindex(all);
    return found;
}

/* Left to itself, Gloo takes the address of the host's name, which without DNS may be the loopback's. */
static void choose_interfaces(const st_meeting *meeting)
{
    static const char *const names[] = {"GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"};
    bool is_alone = !meeting->interface[0];
    const char *own = is_alone ? "lo" : meeting->interface;
    for (size_t i = 0; i < ST_COUNT(names); i++) {
        const char *recorded = getenv(names[i]);
        if (is_alone ? recorded != NULL : !recorded || !names_interface(recorded, false))
            setenv(names[i], own, 1);
    }
    const char *nccl = getenv("NCCL_SOCKET_IFNAME"); /* prefixes, after ^ to exclude or = for whole names */
    if (nccl && *nccl != '^' && !names_interface(nccl + (*nccl == '='), *nccl != '='))
        setenv("NCCL_SOCKET_IFNAME", own, 1);
}

void st_meeting_apply(const st_meeting *meeting)
{
    unsetenv(RENDEZVOUS);
    if (meeting->ranks == 1 && !getenv("MASTER_PORT"))
        return;
    setenv("MASTER_ADDR", meeting->address, 1);
    st_job_set_number("MASTER_PORT", meeting->port);
    unsetenv("TORCHELASTIC_USE_AGENT_STORE");
    char *place = st_format(strchr(meeting->address, ':') ? "tcp://[%s]:%u %zu" : "tcp://%s:%u %zu",
                            meeting->address, meeting->port, meeting->ranks);
    setenv(RENDEZVOUS, place, 1);
    free(place);
    choose_interfaces(meeting);
}

static st_strings visible_gpus(void)
{
    st_strings gpus = {0};
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (const char *at = list; at && *at; at += strcspn(at, ","), at += *at == ',')
        ST_ADD(gpus, st_format("%.*s", (int)strcspn(at, ","), at));
    glob_t devices;
    if (!list && glob("/dev/nvidia[0-9]*", 0, NULL, &devices) == 0) {
        for (size_t i = 0; i < devices.gl_pathc; i++)
            ST_ADD(gpus, st_format("%zu", i));
        globfree(&devices);
    }
    return gpus;
}

char *st_gpu_share(size_t first, size_t count, size_t needed)
{
    st_strings gpus = visible_gpus();
    char *share = NULL;
    for (size_t i = first; gpus.count >= needed && i < first + count && i < gpus.count; i++)
        st_join(&share, ",", gpus.items[i]);
    st_strings_free(&gpus);
    return share;
}
