#include "replay/network.h"

#include "base/array.h"
#include "replay/processes.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    CONNECT_SECONDS = 4,
    GREETING_SECONDS = 30,
    IDLE_SECONDS = 30, /* with the next two, a machine that has vanished is noticed after two minutes */
    PROBE_SECONDS = 10,
    PROBES = 9
};

static void set_option(int file, int level, int name, int value)
{
    setsockopt(file, level, name, &value, sizeof value);
}

static void limit_waits(int file, int seconds)
{
    struct timeval limit = {.tv_sec = seconds};
    setsockopt(file, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    setsockopt(file, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

static void tune(int file)
{
    set_option(file, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(file, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(file, IPPROTO_TCP, TCP_KEEPIDLE, IDLE_SECONDS);
    set_option(file, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_SECONDS);
    set_option(file, IPPROTO_TCP, TCP_KEEPCNT, PROBES);
}

static int close_failed(int file)
{
    if (file >= 0)
        close(file);
    return -1;
}

static int bind_any(uint32_t *port)
{
    struct sockaddr_in6 address = {.sin6_family = AF_INET6};
    int file = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    set_option(file, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (file < 0) { /* the port is at the same place in both families */
        address.sin6_family = AF_INET;
        file = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    }
    if (file < 0 || bind(file, (struct sockaddr *)&address, sizeof address) != 0 ||
        getsockname(file, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0)
        return close_failed(file);
    *port = ntohs(address.sin6_port);
    return file;
}

unsigned st_free_port(void)
{
    uint32_t port = 0;
    int file = bind_any(&port);
    if (file >= 0)
        close(file);
    return port;
}

static void add_hosts(st_contact *contact, const struct ifaddrs *all, int family)
{
    for (const struct ifaddrs *each = all; each && contact->count < ST_COUNT(contact->hosts);
         each = each->ifa_next) {
        if (!each->ifa_addr || each->ifa_addr->sa_family != family ||
            (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
            continue;
        struct in6_addr host = st_host_of(each->ifa_addr);
        if (!IN6_IS_ADDR_LINKLOCAL(&host))
            contact->hosts[contact->count++] = host;
    }
}

int st_listen(st_contact *contact)
{
    *contact = (st_contact){0};
    int file = bind_any(&contact->port);
    struct ifaddrs *all = NULL;
    if (file < 0 || listen(file, SOMAXCONN) != 0 || getifaddrs(&all) != 0)
        return close_failed(file);
    add_hosts(contact, all, AF_INET);
    add_hosts(contact, all, AF_INET6);
    freeifaddrs(all);
    return file;
}

/* An address has room for only 107 bytes, so it names the directory through a descriptor. */
static int use_path(const char *directory, bool listens)
{
    int held = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (held < 0)
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", held);
    int file = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool used = file >= 0 && (listens ? bind(file, (struct sockaddr *)&address, sizeof address) == 0 &&
                                            listen(file, SOMAXCONN) == 0
                                      : connect(file, (struct sockaddr *)&address, sizeof address) == 0);
    close(held);
    return used ? file : close_failed(file);
}

int st_listen_at(const char *directory)
{
    return use_path(directory, true);
}

static int expect_greeting(int file, const char *greeting)
{
    char heard[ST_GREETING_SIZE];
    if (file < 0)
        return -1;
    tune(file);
    limit_waits(file, GREETING_SECONDS);
    bool greeted = recv(file, heard, sizeof heard, MSG_WAITALL) == sizeof heard &&
                   memcmp(heard, greeting, sizeof heard) == 0;
    return greeted ? file : close_failed(file);
}

int st_dial_at(const char *directory, const char *greeting)
{
    return expect_greeting(use_path(directory, false), greeting);
}

static int connect_to(const st_door *door)
{
    struct sockaddr_storage address;
    socklen_t length = st_door_address(&address, door);
    int file = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    limit_waits(file, CONNECT_SECONDS);
    return file >= 0 && connect(file, (struct sockaddr *)&address, length) == 0 ? file : close_failed(file);
}

int st_dial(const st_contact *contact, const char *greeting)
{
    int file = -1;
    for (size_t i = 0; file < 0 && i < contact->count && i < ST_COUNT(contact->hosts) && !st_is_interrupted();
         i++)
        file = expect_greeting(connect_to(&(st_door){contact->hosts[i], contact->port}), greeting);
    return file;
}

int st_greet(int listener, const char *greeting)
{
    int file = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (file < 0)
        return -1;
    tune(file);
    limit_waits(file, CONNECT_SECONDS);
    return send(file, greeting, ST_GREETING_SIZE, MSG_NOSIGNAL) == ST_GREETING_SIZE ? file
                                                                                    : close_failed(file);
}

void st_host_text(char text[INET6_ADDRSTRLEN], struct in6_addr host)
{
    if (IN6_IS_ADDR_V4MAPPED(&host))
        inet_ntop(AF_INET, &host.s6_addr32[3], text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, &host, text, INET6_ADDRSTRLEN);
}

bool st_host_parse(struct in6_addr *host, const char *text)
{
    *host = (struct in6_addr){.s6_addr = {[10] = 0xff, [11] = 0xff}};
    return inet_pton(AF_INET, text, &host->s6_addr32[3]) == 1 || inet_pton(AF_INET6, text, host) == 1;
}

void st_interface_of(char name[IF_NAMESIZE], struct in6_addr host)
{
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0)
        return;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        int family = each->ifa_addr ? each->ifa_addr->sa_family : AF_UNSPEC;
        if (family != AF_INET && family != AF_INET6)
            continue;
        struct in6_addr own = st_host_of(each->ifa_addr);
        if (IN6_ARE_ADDR_EQUAL(&own, &host))
            snprintf(name, IF_NAMESIZE, "%s", each->ifa_name);
    }
    freeifaddrs(all);
}
