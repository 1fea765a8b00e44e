#include "capture/library/limits.h"

#include "base/environment.h"
#include "base/files.h"
#include "base/frame.h"
#include "base/ledger.h"
#include "base/memory.h"
#include "base/steps.h"
#include "capture/library/vitals.h"

enum {
    ROOM_WAIT_MS = 30000,
    PART_OF_FREE_MEMORY = 3,
    MOST_BESIDE_SLOTS = 128 << 20, /* the recorder, and the entries that are being built */
    PART_FOR_RECORDS = 8,          /* of a memory budget: an entry's inputs, and a segment's rows */
    FIRST_STEPS = 4,               /* in which a job takes most of its memory */

    /* Files grow with the run, so that their number grows far more slowly. */
    SMALLEST_SPOOL = 32 << 10,
    USUAL_SPOOL = 8 << 20,
    LARGEST_SPOOL = 256 << 20,
    GROWTH = 8,
    SPOOLS_WITHIN_A_STEP = 4,
    OLD_SECONDS = 600,
    /* Readers hold a segment's rows in memory. */
    USUAL_ROWS = 8 << 20,
    MOST_ROWS = 32 << 20,
    SEGMENTS_PER_ROWS = 512,
};

static st_session *const session = &st_the_session;

static st_ledger own_ledger;
static st_ledger *ledger = &own_ledger;
static int64_t local_ranks, began, looked_at;
static uint64_t memory_budget; /* or 0 */
static uint64_t slots_limit;
static uint64_t step_start; /* the spools' total size when the step began */
static struct {
    int64_t sequence;
    uint64_t paid, rows;
} open_spool;

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t most(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

int64_t st_limits_local_ranks(void)
{
    static const char *const names[] = {"LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                        "MPI_LOCALNRANKS"};
    for (size_t i = 0; i < ST_COUNT(names); i++)
        if (st_environment_count(names[i], 0) > 0)
            return st_environment_count(names[i], 0);
    return 1;
}

bool st_limits_open(const char *run)
{
    st_ledger *shared = st_ledger_attach(run, (int)st_environment_count(ST_ENV_LEDGER, -1));
    uint64_t budget = (uint64_t)st_environment_count(ST_ENV_DISK_BUDGET, INT64_MAX);
    own_ledger.disk_budget = budget / most(1, (uint64_t)st_own_task().count);
    ledger = shared ? shared : &own_ledger;
    local_ranks = st_limits_local_ranks();
    memory_budget = (uint64_t)st_environment_count(ST_ENV_MEMORY_BUDGET, 0);
    began = st_steady_time();
    return shared != NULL;
}

static uint64_t disk_share(st_mark mark)
{
    uint64_t announced = (uint64_t)local_ranks / most(1, (uint64_t)ledger->neighbours);
    return st_ledger_mark(ledger, mark) / most(1, most((uint64_t)ledger->ranks, announced));
}

static bool wait_for_room(uint64_t size)
{
    int64_t asked = st_steady_time();
    st_message request = {.kind = ST_ROOM_WANTED, .size = size};
    bool paid = false;
    while (!paid && st_link_ask(&session->link, &request, ROOM_WAIT_MS)) {
        paid = st_ledger_take(ledger, size, ST_RANKS_STOP);
        if (request.answer != ST_GRANTED)
            break;
    }
    st_vitals_costs()->waiting += st_steady_time() - asked;
    return paid;
}

bool st_limits_pay_for(const st_log *log)
{
    const st_spool *spool = &session->spool;
    if (open_spool.sequence != spool->sequence)
        open_spool.paid = open_spool.rows = 0;
    open_spool.sequence = spool->sequence;
    uint64_t due = st_file_charge(spool->size + st_frame_size(log)) - open_spool.paid;
    if (!st_ledger_take(ledger, due, ST_RANKS_STOP) && !wait_for_room(due))
        return false;
    open_spool.paid += due;
    open_spool.rows += log->entries.count * sizeof(st_entry) + log->values.count * sizeof(st_value) +
                       log->blobs.count * sizeof(st_blob);
    return true;
}

bool st_limits_end_spool(const st_entry *entry)
{
    const st_spool *spool = &session->spool;
    uint64_t share = most(SMALLEST_SPOOL, disk_share(ST_SEGMENT_PART));
    uint64_t most_rows = memory_budget ? least(MOST_ROWS, memory_budget / PART_FOR_RECORDS) : MOST_ROWS;
    if (entry->kind != STEPTRACE_UPDATE)
        return spool->size > least(LARGEST_SPOOL, most(share * SPOOLS_WITHIN_A_STEP, USUAL_SPOOL)) ||
               open_spool.rows > most_rows * 3 / 2;
    uint64_t size = least(share, least(LARGEST_SPOOL, most(USUAL_SPOOL, spool->total_size / GROWTH)));
    uint64_t rows = least(most_rows, USUAL_ROWS * (1 + (uint64_t)spool->sequence / SEGMENTS_PER_ROWS));
    uint64_t age = most((uint64_t)OLD_SECONDS * ST_SECOND, (uint64_t)(spool->opened_at - began) / GROWTH);
    /* The first file ends with step 0, so that the launch is quick to read. */
    return entry->step == 0 || spool->size > size || open_spool.rows > rows ||
           (uint64_t)(st_steady_time() - spool->opened_at) > age;
}

bool st_limits_keep_inputs(uint64_t held)
{
    bool fits_disk = session->spool.total_size - step_start + held <= disk_share(ST_STEP_PART);
    if (fits_disk && (!memory_budget || held <= memory_budget / PART_FOR_RECORDS))
        return true;
    st_costs *costs = st_vitals_costs();
    costs->first_without_inputs = costs->end_without_inputs ? costs->first_without_inputs : session->step;
    costs->end_without_inputs = session->step + 1;
    st_session_warn(ST_WARN_BUDGET,
                    "step %" PRId64
                    "'s inputs take over an eighth of the %s budget. Such steps keep their digests, "
                    "and cannot be replayed. Next time: raise --%s-budget",
                    session->step, fits_disk ? "memory" : "disk", fits_disk ? "memory" : "disk");
    return false;
}

static uint64_t held_by_slots(void)
{
    uint64_t held = 0;
    for (size_t i = 0; i < ST_SLOTS; i++)
        held += session->link.slots[i].capacity;
    return held;
}

/* Shared memory that does not fit gets the job killed, so no budget may pass what is free. */
static void look_at_memory(void)
{
    uint64_t ranks = most((uint64_t)local_ranks, (uint64_t)(ledger->ranks * ledger->neighbours));
    uint64_t room = st_free_memory("") / ranks + held_by_slots();
    slots_limit = room / PART_OF_FREE_MEMORY;
    if (memory_budget)
        slots_limit =
            least(memory_budget - least(MOST_BESIDE_SLOTS, memory_budget / 4 * 3), room - slots_limit);
    looked_at = st_steady_time();
    st_link_keep_within(&session->link, slots_limit);
}

size_t st_limits_slot_room(const st_slot *slot)
{
    if (session->step < FIRST_STEPS || st_steady_time() - looked_at > ST_SECOND / 10)
        look_at_memory();
    uint64_t others = held_by_slots() - slot->capacity;
    return slots_limit > others ? slots_limit - others : 0;
}

void st_limits_note_snapshot(const st_slot *staged)
{
    session->cadence.size = session->link.snapshot_size = staged->used + staged->overflow;
    st_costs *costs = st_vitals_costs();
    uint64_t used = 0;
    for (size_t i = 0; i < ST_SLOTS; i++)
        used += session->link.slots[i].used;
    costs->memory = (int64_t)most((uint64_t)costs->memory, used);
    costs->streamed += staged->overflow > 0;
    st_link_keep_within(&session->link, slots_limit);
}

void st_limits_end_step(void)
{
    st_cadence_note_records(&session->cadence, session->step, session->spool.total_size - step_start,
                            disk_share(ST_STRIDE_PART));
    step_start = session->spool.total_size;
    if (session->step < FIRST_STEPS || session->step_began - looked_at > ST_SECOND)
        look_at_memory();
    st_costs *costs = st_vitals_costs();
    costs->elapsed = session->step_began - began;
    costs->step_time = (int64_t)(session->cadence.step_time * ST_SECOND);
}

bool st_limits_snapshot_is_asked_for(void)
{
    return session->step > 0 && session->step == ledger->wanted_step;
}
