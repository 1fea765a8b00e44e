#include "replay/isolate/ports.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    TCP_STATE_LISTEN = 0x0a
};

/* A direct call, since in the library libc's names give the job's view. */
static bool has_fact(const st_ports *ports, const char *kind, uint64_t number)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" ST_SOCKET_FACTS "/%s-%" PRIu64, ports->scratch, kind, number);
    return syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0;
}

static const char *skip_fields(const char *text, int count)
{
    for (text += strspn(text, " "); count > 0; count--) {
        text += strcspn(text, " ");
        text += strspn(text, " ");
    }
    return text;
}

/* A row of /proc/net/tcp has the local "address:port" in field 1, the state in 3 and the inode in 9. */
static bool row_is_stranger(const st_ports *ports, const char *row, unsigned port, bool listeners_only)
{
    const char *colon = strchr(skip_fields(row, 1), ':');
    if (!colon || strtoul(colon + 1, NULL, 16) != port)
        return false;
    if (listeners_only && strtoul(skip_fields(row, 3), NULL, 16) != TCP_STATE_LISTEN)
        return false;
    return !has_fact(ports, "inode", strtoull(skip_fields(row, 9), NULL, 10));
}

/* A port that the job once bound may since have gone to another program, and the recorded job may still be
 * running on the rendezvous port. */
static bool stranger_holds(const st_ports *ports, const char *protocol, const char *version, unsigned port)
{
    char row[256];
    stpcpy(stpcpy(stpcpy(row, "/proc/net/"), protocol), version);
    FILE *table = ports->open(row, "re");
    if (!table)
        return false;
    bool found = false;
    while (!found && fgets(row, sizeof row, table))
        found = row_is_stranger(ports, row, port, strcmp(protocol, "tcp") == 0);
    fclose(table);
    return found;
}

bool st_port_is_ours(const st_ports *ports, const char *protocol, unsigned port, bool is_expected)
{
    return (is_expected || has_fact(ports, protocol, port)) && !stranger_holds(ports, protocol, "", port) &&
           !stranger_holds(ports, protocol, "6", port);
}

struct in6_addr st_host_of(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return ((const struct sockaddr_in6 *)address)->sin6_addr;
    struct in6_addr host = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    host.s6_addr32[3] = ((const struct sockaddr_in *)address)->sin_addr.s_addr;
    return host;
}

socklen_t st_door_address(struct sockaddr_storage *address, const st_door *door)
{
    if (!IN6_IS_ADDR_V4MAPPED(&door->host)) {
        struct sockaddr_in6 v6 = {
            .sin6_family = AF_INET6, .sin6_port = htons(door->port), .sin6_addr = door->host};
        memcpy(address, &v6, sizeof v6);
        return sizeof v6;
    }
    struct sockaddr_in v4 = {
        .sin_family = AF_INET, .sin_port = htons(door->port), .sin_addr = {door->host.s6_addr32[3]}};
    memcpy(address, &v4, sizeof v4);
    return sizeof v4;
}
