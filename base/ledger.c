#include "base/ledger.h"

#include <stdio.h>
#include <string.h>
#include <sys/shm.h>

static st_ledger *attach(int id)
{
    void *memory = shmat(id, NULL, 0);
    return (intptr_t)memory == -1 ? NULL : memory;
}

st_ledger *st_ledger_create(const char *writer, int *id)
{
    static st_ledger unshared;
    *id = shmget(IPC_PRIVATE, sizeof(st_ledger), 0600);
    st_ledger *ledger = attach(*id);
    shmctl(*id, IPC_RMID, NULL); /* Linux still lets others attach */
    ledger = ledger ? ledger : &unshared;
    snprintf(ledger->writer, sizeof ledger->writer, "%s", writer);
    return ledger;
}

/* On another machine the number may be somebody else's. */
st_ledger *st_ledger_attach(const char *writer, int id)
{
    struct shmid_ds status;
    st_ledger *ledger =
        shmctl(id, IPC_STAT, &status) == 0 && status.shm_segsz == sizeof *ledger ? attach(id) : NULL;
    if (!ledger || strncmp(ledger->writer, writer, sizeof ledger->writer) == 0)
        return ledger;
    st_ledger_detach(ledger);
    return NULL;
}

void st_ledger_detach(st_ledger *ledger)
{
    if (ledger)
        shmdt(ledger);
}

bool st_ledger_take(st_ledger *ledger, uint64_t size, st_mark mark)
{
    if (!ledger || size == 0)
        return true;
    for (uint64_t used = ledger->disk_used; used + size <= st_ledger_mark(ledger, mark);)
        if (atomic_compare_exchange_weak(&ledger->disk_used, &used, used + size))
            return true;
    return false;
}

void st_ledger_give(st_ledger *ledger, uint64_t size)
{
    uint64_t used = ledger ? ledger->disk_used : 0;
    while (ledger && !atomic_compare_exchange_weak(&ledger->disk_used, &used, used > size ? used - size : 0))
        continue;
}
