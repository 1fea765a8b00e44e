/* Which sockets belong to this replay, and the list of destinations that were refused. */
#ifndef STEPTRACE_REPLAY_ISOLATE_PEERS_H
#define STEPTRACE_REPLAY_ISOLATE_PEERS_H

#include <netinet/in.h>
#include <sys/un.h>

#include "replay/isolate/state.h"

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
    struct sockaddr_storage storage;
};

/* Notes the port or abstract name that `fd` is bound to as this replay's. Keeps errno. */
void peers_add(int fd);

/* These return 0 when the destination is this replay's. Otherwise they report it, and fail with the errno
 * of a destination that is not there. */
int peers_check_internet(int fd, const union address *address);
int peers_check_abstract(const union address *address, socklen_t length);

/* Appends "<kind> <destination>" to the list, unless any process already has. Keeps errno. */
void peers_report(const char *kind, const char *destination);

#endif
