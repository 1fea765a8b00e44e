/* A replay's signs of life, and the line that it is on, in memory that the command can read. */
#ifndef ST_PULSE_H
#define ST_PULSE_H

#include "capture/protocol.h"
#include "steptrace.h"

void st_pulse_open(void);

/* Does nothing before the hashed steps, whose lines are not followed. */
void st_pulse_beat(void);

void st_pulse_note_commit(uint32_t kind);

/* The line that was reported last. */
struct steptrace_site st_pulse_site(void);

/* Makes a crash of native code report its line. */
void st_pulse_catch_crashes(void);

#endif
