#include "capture/recorder/family.h"

#include "capture/recorder/proc.h"
#include "store/rank.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_ROUNDS = 100
};

static bool read_relative(pid_t id, st_relative *relative)
{
    char text[1024];
    st_proc_read(st_proc_file(id, "stat").text, text, sizeof text);
    const char *fields = strrchr(text, ')'); /* the name before it may hold anything */
    relative->id = id;
    return fields &&
           sscanf(fields,
                  ") %*c %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %" SCNu64,
                  &relative->parent, &relative->born) == 2;
}

static st_relative *find(const st_family *family, pid_t id)
{
    for (size_t i = 0; i < family->members.count; i++)
        if (family->members.items[i].id == id)
            return &family->members.items[i];
    return NULL;
}

static void drop_the_dead(st_family *family)
{
    size_t kept = 0;
    for (size_t i = 0; i < family->members.count; i++) {
        st_relative now = family->members.items[i];
        if (read_relative(family->members.items[i].id, &now) && now.born == family->members.items[i].born)
            family->members.items[kept++] = now;
    }
    family->members.count = kept;
}

void st_family_adopt(st_family *family, pid_t process)
{
    st_relative relative = {.of_rank = true};
    drop_the_dead(family);
    st_relative *known = find(family, process);
    if (known)
        known->of_rank = true;
    else if (process > 0 && read_relative(process, &relative))
        ST_ADD(family->members, relative);
}

/* A command that is a container's first process is the recorder's parent too. */
static void add_if_related(st_family *family, st_relative other, pid_t recorder)
{
    const st_relative *parent = find(family, other.parent);
    st_relative *known = find(family, other.id);
    other.of_rank = parent && parent->of_rank;
    if (known)
        known->of_rank |= other.of_rank;
    else if (parent || (other.parent == family->command && other.id != recorder))
        ST_ADD(family->members, other);
}

size_t st_family_update(st_family *family)
{
    st_numbers ids = {0};
    ST_ARRAY(st_relative) others = {0};
    st_relative recorder = {0};
    st_relative other = {0};
    drop_the_dead(family);
    if (read_relative(getpid(), &recorder))
        st_list_numbered("/proc", "%" PRId64, &ids);
    /* A command that a shell became with `exec` has that shell's older children too. */
    for (size_t i = 0; i < ids.count; i++)
        if (read_relative((pid_t)ids.items[i], &other) && other.born >= recorder.born)
            ST_ADD(others, other);
    size_t before = family->members.count;
    for (size_t known = SIZE_MAX; known != family->members.count;) {
        known = family->members.count;
        for (size_t i = 0; i < others.count; i++)
            add_if_related(family, others.items[i], recorder.id);
    }
    free(ids.items);
    free(others.items);
    return family->members.count - before;
}

static void signal_all(const st_family *family, int signal)
{
    for (size_t i = 0; i < family->members.count; i++)
        kill(family->members.items[i].id, signal);
}

/* All are stopped first, so that no launcher restarts a rank, and no rank reports another's death. */
void st_family_kill(st_family *family)
{
    st_family_update(family);
    int rounds = 0;
    do
        signal_all(family, SIGSTOP);
    while (st_family_update(family) && ++rounds < MOST_ROUNDS);
    signal_all(family, SIGKILL);
}
