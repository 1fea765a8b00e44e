/* Host name lookups. libc consults /etc/hosts alone (see state.c); these wrappers keep this host's name
 * working where only DNS knows it, and report the names that failed. */
#include <strings.h>

#include "replay/isolate/peers.h"

#define LOOPBACK "127.0.0.1"

static bool is_own_name(const char *name)
{
    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, sizeof own - 1);
    return strcasecmp(name, own) == 0 || strcasecmp(name, "localhost") == 0;
}

/* Called when `name` was not found. Returns whether to look the loopback address up instead. */
static bool falls_back(const char *name)
{
    if (!name || isolation.allow_network)
        return false;
    if (is_own_name(name))
        return true;
    peers_report("name", name);
    return false;
}

EXPORT int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    bool active = isolating();
    int result = libc.getaddrinfo(name, service, hints, found);
    bool missing = result == EAI_NONAME || result == EAI_AGAIN || result == EAI_NODATA;
    if (!active || !missing || (hints && (hints->ai_flags & AI_NUMERICHOST)) || !falls_back(name))
        return result;
    return libc.getaddrinfo(hints && hints->ai_family == AF_INET6 ? "::1" : LOOPBACK, service, hints, found);
}

EXPORT struct hostent *gethostbyname(const char *name)
{
    bool active = isolating();
    struct hostent *found = libc.gethostbyname(name);
    return active && !found && falls_back(name) ? libc.gethostbyname(LOOPBACK) : found;
}

EXPORT int gethostbyname_r(const char *name, struct hostent *entry, char *buffer, size_t size,
                           struct hostent **found, int *error)
{
    bool active = isolating();
    int result = libc.gethostbyname_r(name, entry, buffer, size, found, error);
    if (!active || *found || result == ERANGE || !falls_back(name))
        return result;
    return libc.gethostbyname_r(LOOPBACK, entry, buffer, size, found, error);
}
