#include "replay/isolate/peers.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include "replay/isolate/change.h"
#include "replay/isolate/path.h"
#include "replay/isolate/ports.h"

enum {
    DOOR_SECONDS = 10
};

static int fact_path(char *out, const char *kind, uint64_t number)
{
    char name[16 + NUMBER_SIZE];
    format_number(stpcpy(stpcpy(name, kind), "-"), number);
    return scratch_path(out, ST_SOCKET_FACTS, name);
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
        struct in6_addr own = st_host_of(each->ifa_addr);
        found = IN6_ARE_ADDR_EQUAL(&own, host);
    }
    freeifaddrs(interfaces);
    return found;
}

static bool is_this_host(const union address *address)
{
    struct in6_addr host = st_host_of(&address->any);
    if (IN6_IS_ADDR_LOOPBACK(&host) || IN6_IS_ADDR_UNSPECIFIED(&host))
        return true;
    if (IN6_IS_ADDR_V4MAPPED(&host) && (host.s6_addr[12] == IN_LOOPBACKNET || host.s6_addr32[3] == 0))
        return true;
    return is_interface_address(&host);
}

static bool is_own_port(const char *protocol, unsigned port)
{
    const char *master = getenv("MASTER_PORT");
    bool rendezvous = master && strcmp(protocol, "tcp") == 0 && strtoul(master, NULL, 10) == port;
    return st_port_is_ours(&(st_ports){isolation.scratch, libc.fopen}, protocol, port, rendezvous);
}

static bool door_says_yes(const st_door *door, st_port_question question)
{
    union address address;
    socklen_t length = st_door_address(&address.storage, door);
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    struct timeval limit = {.tv_sec = DOOR_SECONDS};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    char greeting[ST_GREETING_SIZE];
    char answer = 0;
    if (TEMP_FAILURE_RETRY(libc.connect(fd, &address.any, length)) == 0 &&
        TEMP_FAILURE_RETRY(recv(fd, greeting, sizeof greeting, MSG_WAITALL)) == sizeof greeting &&
        TEMP_FAILURE_RETRY(send(fd, &question, sizeof question, MSG_NOSIGNAL)) == sizeof question)
        TEMP_FAILURE_RETRY(recv(fd, &answer, 1, 0));
    close(fd);
    return answer == 1;
}

/* Only the other machine knows which of its ports are this replay's. Sets `is_node` if it runs any ranks. */
static bool is_port_of_node(const char *protocol, const union address *address, bool *is_node)
{
    char path[PATH_MAX];
    int fd = path_join(path, isolation.scratch, ST_DOORS_FILE) == 0
                 ? libc.openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC)
                 : -1;
    if (fd < 0)
        return false;
    struct in6_addr host = st_host_of(&address->any);
    st_port_question question = {port_of(address), strcmp(protocol, "udp") == 0};
    bool found = false;
    for (st_door door; !found && read(fd, &door, sizeof door) == sizeof door;) {
        if (IN6_ARE_ADDR_EQUAL(&door.host, &host)) {
            *is_node = true;
            found = door_says_yes(&door, question);
        }
    }
    close(fd);
    return found;
}

int peers_check_internet(int fd, const union address *address)
{
    const char *protocol = protocol_of(fd);
    bool local = is_this_host(address);
    bool is_node = local;
    if (strcmp(protocol, "ip") != 0 &&
        (local ? is_own_port(protocol, port_of(address)) : is_port_of_node(protocol, address, &is_node)))
        return 0;
    char host[INET6_ADDRSTRLEN] = "";
    char text[INET6_ADDRSTRLEN + 16];
    bool v6 = address->any.sa_family == AF_INET6;
    inet_ntop(v6 ? AF_INET6 : AF_INET, v6 ? (const void *)&address->v6.sin6_addr : &address->v4.sin_addr,
              host, sizeof host);
    snprintf(text, sizeof text, v6 ? "[%s]:%u" : "%s:%u", host, port_of(address));
    peers_report(protocol, text);
    return fail(is_node ? ECONNREFUSED : ENETUNREACH);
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
