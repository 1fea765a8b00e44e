/* The entries of a directory in the job's view. */
#ifndef STEPTRACE_REPLAY_ISOLATE_LISTING_H
#define STEPTRACE_REPLAY_ISOLATE_LISTING_H

#include "replay/isolate/view.h"

/* Returns 0 to go on. Any other value ends the listing, and becomes its result. */
typedef int listing_visitor(const struct dirent64 *entry, void *context);

/* Visits every entry, "." and ".." included. Real entries come first and in their real order, because a job
 * that does not sort its data files must meet them as it did when it was recorded. Allocates nothing. */
int listing_each(const struct node *directory, listing_visitor *visit, void *context);

#endif
