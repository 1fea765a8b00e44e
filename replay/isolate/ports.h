/* Whether a port of this machine belongs to a replay. The isolation library asks for its own machine, and the
 * command answers for it when ranks on other machines ask, so this is built into both. */
#ifndef STEPTRACE_REPLAY_ISOLATE_PORTS_H
#define STEPTRACE_REPLAY_ISOLATE_PORTS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* In the scratch directory: empty files such as "tcp-29500" and "inode-81726", and the other machines' doors.
 */
#define ST_SOCKET_FACTS "overlay/sockets"
#define ST_DOORS_FILE "doors"

/* Where a machine answers questions. It greets, reads one question, and sends a byte: 1 for yes. */
typedef struct {
    struct in6_addr host;
    uint32_t port;
} st_door;

enum {
    ST_GREETING_SIZE = 16
};

typedef struct {
    uint16_t port, is_udp;
} st_port_question;

typedef struct {
    const char *scratch;
    FILE *(*open)(const char *path, const char *mode); /* libc's own fopen */
} st_ports;

/* `protocol` is "tcp" or "udp". An expected port counts even before it is bound. */
bool st_port_is_ours(const st_ports *ports, const char *protocol, unsigned port, bool is_expected);

/* IPv4 addresses take their mapped form, so that one comparison serves both families. */
struct in6_addr st_host_of(const struct sockaddr *address);
socklen_t st_door_address(struct sockaddr_storage *address, const st_door *door);

#endif
