#include "replay/isolate/peers.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include "replay/isolate/change.h"
#include "replay/isolate/path.h"

enum {
    TCP_STATE_LISTEN = 0x0a
};

/* Facts about sockets are empty files, such as "tcp-29500" and "inode-81726". */
static int fact_path(char *out, const char *kind, uint64_t number)
{
    char name[16 + NUMBER_SIZE];
    format_number(stpcpy(stpcpy(name, kind), "-"), number);
    return scratch_path(out, "overlay/sockets", name);
}

static void add_fact(const char *kind, uint64_t number)
{
    char path[PATH_MAX];
    if (fact_path(path, kind, number) == 0)
        make_note(path);
}

static bool has_fact(const char *kind, uint64_t number)
{
    char path[PATH_MAX];
    return fact_path(path, kind, number) == 0 && path_on_disk(path);
}

static const char *protocol_of(int fd)
{
    int protocol = 0;
    socklen_t size = sizeof protocol;
    getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size);
    if (protocol == IPPROTO_TCP || protocol == IPPROTO_MPTCP)
        return "tcp";
    return protocol == IPPROTO_UDP ? "udp" : "ip";
}

static unsigned port_of(const union address *address)
{
    return ntohs(address->any.sa_family == AF_INET6 ? address->v6.sin6_port : address->v4.sin_port);
}

static uint64_t abstract_key(const union address *address, socklen_t length)
{
    return hash_bytes(address->local.sun_path, length - offsetof(struct sockaddr_un, sun_path));
}

void peers_add(int fd)
{
    int saved = errno;
    union address address = {0};
    socklen_t length = sizeof address;
    struct stat status;
    if (getsockname(fd, &address.any, &length) == 0 && fstat(fd, &status) == 0) {
        if (address.any.sa_family == AF_INET || address.any.sa_family == AF_INET6) {
            add_fact("inode", status.st_ino);
            add_fact(protocol_of(fd), port_of(&address));
        } else if (address.any.sa_family == AF_UNIX && !address.local.sun_path[0]) {
            add_fact("abstract", abstract_key(&address, length));
        }
    }
    errno = saved;
}

/* IPv4 addresses take their mapped form, so that one comparison serves both families. */
static struct in6_addr host_of(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return ((const struct sockaddr_in6 *)address)->sin6_addr;
    struct in6_addr host = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    host.s6_addr32[3] = ((const struct sockaddr_in *)address)->sin_addr.s_addr;
    return host;
}

static bool is_interface_address(const struct in6_addr *host)
{
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) != 0)
        return false;
    bool found = false;
    for (const struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
        if (!each->ifa_addr ||
            (each->ifa_addr->sa_family != AF_INET && each->ifa_addr->sa_family != AF_INET6))
            continue;
        struct in6_addr own = host_of(each->ifa_addr);
        found = IN6_ARE_ADDR_EQUAL(&own, host);
    }
    freeifaddrs(interfaces);
    return found;
}

static bool is_this_host(const union address *address)
{
    struct in6_addr host = host_of(&address->any);
    if (IN6_IS_ADDR_LOOPBACK(&host) || IN6_IS_ADDR_UNSPECIFIED(&host))
        return true;
    if (IN6_IS_ADDR_V4MAPPED(&host) && (host.s6_addr[12] == IN_LOOPBACKNET || host.s6_addr32[3] == 0))
        return true;
    return is_interface_address(&host);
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
static bool row_is_stranger(const char *row, unsigned port, bool listeners_only)
{
    const char *colon = strchr(skip_fields(row, 1), ':');
    if (!colon || strtoul(colon + 1, NULL, 16) != port)
        return false;
    if (listeners_only && strtoul(skip_fields(row, 3), NULL, 16) != TCP_STATE_LISTEN)
        return false;
    return !has_fact("inode", strtoull(skip_fields(row, 9), NULL, 10));
}

/* A port that the job once bound may since have gone to another program, and the recorded job may still be
 * running on the rendezvous port. */
static bool stranger_holds(const char *protocol, const char *version, unsigned port)
{
    char row[256];
    stpcpy(stpcpy(stpcpy(row, "/proc/net/"), protocol), version);
    FILE *table = libc.fopen(row, "re");
    if (!table)
        return false;
    bool found = false;
    while (!found && fgets(row, sizeof row, table))
        found = row_is_stranger(row, port, strcmp(protocol, "tcp") == 0);
    fclose(table);
    return found;
}

static bool is_own_port(const char *protocol, unsigned port)
{
    const char *master = getenv("MASTER_PORT");
    bool rendezvous = master && strcmp(protocol, "tcp") == 0 && strtoul(master, NULL, 10) == port;
    if (strcmp(protocol, "ip") == 0 || (!rendezvous && !has_fact(protocol, port)))
        return false;
    return !stranger_holds(protocol, "", port) && !stranger_holds(protocol, "6", port);
}

int peers_check_internet(int fd, const union address *address)
{
    const char *protocol = protocol_of(fd);
    bool local = is_this_host(address);
    if (local && is_own_port(protocol, port_of(address)))
        return 0;
    char host[INET6_ADDRSTRLEN] = "";
    char text[INET6_ADDRSTRLEN + 16];
    bool v6 = address->any.sa_family == AF_INET6;
    inet_ntop(v6 ? AF_INET6 : AF_INET, v6 ? (const void *)&address->v6.sin6_addr : &address->v4.sin_addr,
              host, sizeof host);
    snprintf(text, sizeof text, v6 ? "[%s]:%u" : "%s:%u", host, port_of(address));
    peers_report(protocol, text);
    return fail(local ? ECONNREFUSED : ENETUNREACH);
}

int peers_check_abstract(const union address *address, socklen_t length)
{
    /* The address was copied into zeroed storage, so the name is terminated. */
    const char *name = address->local.sun_path + 1;
    if (has_fact("abstract", abstract_key(address, length)) || starts_with(name, "cuda-uvmfd-") ||
        starts_with(name, "nvidia"))
        return 0;
    char text[sizeof *address + 1];
    stpcpy(stpcpy(text, "@"), name);
    peers_report("unix", text);
    return fail(ECONNREFUSED);
}

/* Whoever creates the entry named for a line is the one to write it. */
static bool first_to_report(const char *line, size_t length)
{
    char name[NUMBER_SIZE];
    char path[PATH_MAX];
    return scratch_path(path, "overlay/reported", format_number(name, hash_bytes(line, length))) == 0 &&
           libc.mkdirat(AT_FDCWD, path, 0700) == 0;
}

void peers_report(const char *kind, const char *destination)
{
    char line[512];
    char path[PATH_MAX];
    int saved = errno;
    snprintf(line, sizeof line, "%s %s", kind, destination);
    size_t length = strlen(line);
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)line[i] < ' ')
            line[i] = '?';
    line[length++] = '\n';
    if (first_to_report(line, length) && path_join(path, isolation.scratch, "refused") == 0) {
        int fd = libc.openat(AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        if (fd >= 0) {
            (void)!write(fd, line, length);
            close(fd);
        }
    }
    errno = saved;
}
