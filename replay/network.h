/* This machine's addresses, and finding one of another machine's that can be reached from here. */
#ifndef ST_NETWORK_H
#define ST_NETWORK_H

#include "replay/isolate/ports.h"

#include <net/if.h>

/* Where a process listens: one port on all of its machine's addresses but the loopback's. */
typedef struct {
    uint32_t port, count;
    struct in6_addr hosts[32];
} st_contact;

/* Returns the socket, or -1 with errno set. */
int st_listen(st_contact *contact);

/* A path of any length. Both return the socket, or -1. */
int st_listen_at(const char *directory);
int st_dial_at(const char *directory, const char *greeting);

/* The first connection on which the greeting comes, or -1. An address such as a container bridge's may be on
 * every machine, so connecting proves nothing. */
int st_dial(const st_contact *contact, const char *greeting);

/* Accepts a connection and greets it, or returns -1. */
int st_greet(int listener, const char *greeting);

/* A port that nothing has bound just now. */
unsigned st_free_port(void);

void st_host_text(char text[INET6_ADDRSTRLEN], struct in6_addr host);
bool st_host_parse(struct in6_addr *host, const char *text);

/* Leaves the name as it is if no interface has this address. */
void st_interface_of(char name[IF_NAMESIZE], struct in6_addr host);

#endif
