/* A recorded rank's signs of life. The recorder reads them, and the rank's stacks, from outside: no thread,
 * signal or handler is added to the job. */
#ifndef ST_VITALS_H
#define ST_VITALS_H

#include "capture/library/slots.h"

/* Without the memory for it, the rank goes unwatched. */
void st_vitals_open(st_link *link, const char *directory);

/* The job has made this entry, which may now wait for a device. */
void st_vitals_note_commit(const st_entry *entry);

/* The entry has reached the records. */
void st_vitals_note_append(const st_entry *entry);

void st_vitals_note_anomaly(st_anomaly kind, int64_t step);

/* For the recorder to write down. Needs the session's lock. */
st_costs *st_vitals_costs(void);

/* From now on the rank's silence is no hang. */
void st_vitals_note_stop(void);

/* For a forked child, whose work is not the rank's. */
void st_vitals_leave(void);

#endif
