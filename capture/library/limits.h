/* A recorded rank's share of the disk and memory budgets. All of these need the session's lock. */
#ifndef ST_LIMITS_H
#define ST_LIMITS_H

#include "capture/library/session.h"

/* Launchers say how many ranks will come, before they have. */
int64_t st_limits_local_ranks(void);

/* False if the recorder's ledger is out of reach. The rank then keeps to its part of the budget alone. */
bool st_limits_open(const char *run);

/* Pays for a frame in the open spool, and may wait for the recorder to make room. False if there is none. */
bool st_limits_pay_for(const st_log *log);

/* Whether the recorder should have the spool now, after this entry was appended. */
bool st_limits_end_spool(const st_entry *entry);

/* Whether the step's records may hold an entry with this many bytes of inputs. If not, warns. */
bool st_limits_keep_inputs(uint64_t held);

/* How much this slot may hold. Gives up idle slots that no longer fit. */
size_t st_limits_slot_room(const st_slot *slot);

void st_limits_note_snapshot(const st_slot *staged);
void st_limits_end_step(void);

/* Whether somebody has asked for a snapshot of the present step. Needs no lock on the job's thread. */
bool st_limits_snapshot_is_asked_for(void);

#endif
