/* Checkpoints that were written after the recorded job began. They are hidden, so that a script
 * which resumes from its latest checkpoint does not find its work already done. */
#ifndef STEPTRACE_REPLAY_ISOLATE_LATER_H
#define STEPTRACE_REPLAY_ISOLATE_LATER_H

#include <stdbool.h>

bool later_are_hidden(void);

/* Whether the real entry `name` of a real directory is one of them. A directory stays usable `on_the_way` to
 * something inside it. Keeps errno. */
bool later_hides(const char *directory, const char *name, bool on_the_way);

#endif
