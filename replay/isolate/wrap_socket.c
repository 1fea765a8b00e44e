/* Functions that give a socket an address or a destination. */

#include "replay/isolate/change.h"
#include "replay/isolate/path.h"
#include "replay/isolate/peers.h"

/* With _GNU_SOURCE, libc declares address parameters as transparent unions. */
#define ADDRESS(argument) ((argument).__sockaddr__)

/* A destination as it is handed to the kernel. */
struct route {
    union address address;
    socklen_t length;
    int held; /* the descriptor that the address names, or -1 */
};

/* The storage is longer than any Unix address, so the copy ends in a zero. */
static int copy_address(struct route *route, const struct sockaddr *address, socklen_t length)
{
    *route = (struct route){.length = length, .held = -1};
    if (length > sizeof route->address ||
        (address->sa_family == AF_UNIX && length > sizeof route->address.local))
        return fail(EINVAL);
    memcpy(&route->address, address, length);
    return 0;
}

static bool names_path(const struct route *route)
{
    return route->address.any.sa_family == AF_UNIX && route->address.local.sun_path[0];
}

static int set_path(struct route *route, const char *path)
{
    size_t size = strlen(path) + 1;
    if (size > sizeof route->address.local.sun_path)
        return fail(ENAMETOOLONG);
    memcpy(route->address.local.sun_path, path, size);
    route->length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
    return 0;
}

static bool is_driver_socket(const char *path)
{
    const char *pipes = getenv("CUDA_MPS_PIPE_DIRECTORY");
    return starts_with(path, "/run/nvidia") || starts_with(path, "/var/run/nvidia") ||
           path_below(path, "/tmp/nvidia-mps") || (pipes && *pipes && starts_with(path, pipes));
}

/* Whatever the job binds is in the upper layer, so a socket anywhere else is another program's. */
static int route_to_path(struct route *route)
{
    struct node node;
    char own[FD_PATH_SIZE];
    if (view_find(&node, AT_FDCWD, route->address.local.sun_path, LOOKUP_FOLLOW) != 0)
        return -1;
    bool is_own =
        node.layer == LAYER_UPPER || path_below(node.path, isolation.scratch); /* a tool's, in TMPDIR */
    if (!is_own && !isolation.allow_network && !is_driver_socket(node.path) &&
        !is_driver_socket(route->address.local.sun_path)) {
        peers_report("unix", node.path);
        return fail(ECONNREFUSED);
    }
    if (!node.diverted || set_path(route, node_source(&node)) == 0)
        return 0;
    route->held = libc.openat(AT_FDCWD, node_source(&node), O_PATH | O_CLOEXEC);
    return route->held < 0 ? -1 : set_path(route, fd_path(own, route->held));
}

static int socket_option(int fd, int name)
{
    int value = -1;
    socklen_t size = sizeof value;
    getsockopt(fd, SOL_SOCKET, name, &value, &size);
    return value;
}

/* The kernel would bind a datagram socket as it sends. Binding it first lets the peer's answer through. */
static void register_sender(int fd)
{
    union address own = {0};
    socklen_t length = sizeof own;
    if (socket_option(fd, SO_TYPE) != SOCK_DGRAM || getsockname(fd, &own.any, &length) != 0 ||
        own.v4.sin_port)
        return;
    if (libc.bind(fd, &own.any, length) == 0)
        peers_add(fd);
}

static int check_route(struct route *route, int fd)
{
    char family[NUMBER_SIZE];
    if (names_path(route))
        return route_to_path(route);
    if (isolation.allow_network)
        return 0;
    switch (route->address.any.sa_family) {
    case AF_NETLINK:
        return 0;
    case AF_UNIX:
        return peers_check_abstract(&route->address, route->length);
    case AF_UNSPEC: /* which IPv4 takes for its own family when sending */
    case AF_INET:
    case AF_INET6:
        if (peers_check_internet(fd, &route->address) != 0)
            return -1;
        register_sender(fd);
        return 0;
    default:
        peers_report("family", format_number(family, route->address.any.sa_family));
        return fail(ENETUNREACH);
    }
}

static int open_route(struct route *route, int fd, const struct sockaddr *address, socklen_t length)
{
    int saved = errno;
    if (copy_address(route, address, length) != 0 || check_route(route, fd) != 0)
        return -1;
    errno = saved;
    return 0;
}

static void close_route(const struct route *route)
{
    if (route->held >= 0)
        close_keeping_errno(route->held);
}

static bool needs_route(const struct sockaddr *address, socklen_t length)
{
    return isolating() && address && length > sizeof address->sa_family;
}

EXPORT int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    struct route route;
    /* Connecting to AF_UNSPEC disconnects. */
    if (!needs_route(ADDRESS(address), length) || ADDRESS(address)->sa_family == AF_UNSPEC)
        return libc.connect(fd, address, length);
    if (open_route(&route, fd, ADDRESS(address), length) != 0)
        return -1;
    int result = libc.connect(fd, &route.address.any, route.length);
    close_route(&route);
    return result;
}

EXPORT ssize_t sendto(int fd, const void *data, size_t size, int flags, __CONST_SOCKADDR_ARG address,
                      socklen_t length)
{
    struct route route;
    if (!needs_route(ADDRESS(address), length))
        return libc.sendto(fd, data, size, flags, address, length);
    if (open_route(&route, fd, ADDRESS(address), length) != 0)
        return -1;
    ssize_t result = libc.sendto(fd, data, size, flags, &route.address.any, route.length);
    close_route(&route);
    return result;
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    struct route route;
    if (!isolating() || !message || !needs_route(message->msg_name, message->msg_namelen))
        return libc.sendmsg(fd, message, flags);
    if (open_route(&route, fd, message->msg_name, message->msg_namelen) != 0)
        return -1;
    struct msghdr routed = *message;
    routed.msg_name = &route.address;
    routed.msg_namelen = route.length;
    ssize_t result = libc.sendmsg(fd, &routed, flags);
    close_route(&route);
    return result;
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    if (!isolating())
        return libc.sendmmsg(fd, messages, count, flags);
    for (unsigned i = 0; i < count; i++) {
        ssize_t sent = sendmsg(fd, &messages[i].msg_hdr, flags);
        if (sent < 0)
            return i > 0 ? (int)i : -1;
        messages[i].msg_len = (unsigned)sent;
    }
    return (int)count;
}

static int bind_path(int fd, struct route *route)
{
    struct node node;
    char staged[PATH_MAX];
    const char *target = prepare_create(&node, AT_FDCWD, route->address.local.sun_path);
    if (!target)
        return errno == EEXIST ? fail(EADDRINUSE) : -1;
    if (set_path(route, target) == 0)
        return libc.bind(fd, &route->address.any, route->length);
    /* The upper path is too long for an address, but a hard link reaches the same socket. */
    if (staging_path(staged) != 0 || set_path(route, staged) != 0 ||
        libc.bind(fd, &route->address.any, route->length) != 0)
        return -1;
    return libc.linkat(AT_FDCWD, staged, AT_FDCWD, target, 0);
}

EXPORT int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    struct route route;
    if (needs_route(ADDRESS(address), length) && copy_address(&route, ADDRESS(address), length) == 0 &&
        names_path(&route))
        return bind_path(fd, &route);
    int result = libc.bind(fd, address, length);
    if (result == 0 && in_replay())
        peers_add(fd);
    return result;
}

/* Listening binds a socket that is not bound yet. */
EXPORT int listen(int fd, int backlog)
{
    bool active = in_replay();
    int result = libc.listen(fd, backlog);
    if (result == 0 && active)
        peers_add(fd);
    return result;
}
