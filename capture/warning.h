/* One warning for a recording, however many of its processes meet the trouble. The command listens on a
 * socket that has room for one connection and never accepts it, so the right to warn goes to the first who
 * connects. That needs neither the disk nor the recorder. */
#ifndef ST_WARNING_H
#define ST_WARNING_H

#include "capture/protocol.h"

#include <errno.h>
#include <unistd.h>

static inline socklen_t st_warning_address(struct sockaddr_un *address, const char *run)
{
    char name[80];
    snprintf(name, sizeof name, "!%s", run);
    return st_recorder_address(address, name);
}

/* Returns the socket, to be kept open while the recording lasts, or -1. */
static inline int st_warning_offer(const char *run)
{
    struct sockaddr_un address;
    socklen_t size = st_warning_address(&address, run);
    int offer = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(offer, (struct sockaddr *)&address, size) == 0 && listen(offer, 0) == 0)
        return offer;
    if (offer >= 0)
        close(offer);
    return -1;
}

/* False if a warning has been given. */
static inline bool st_warning_take(const char *run)
{
    struct sockaddr_un address;
    socklen_t size = st_warning_address(&address, run);
    int request = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (request < 0)
        return true;
    bool is_taken = connect(request, (struct sockaddr *)&address, size) != 0 && errno == EAGAIN;
    close(request);
    return !is_taken;
}

#endif
