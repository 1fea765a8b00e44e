/* Looks a name up, with the test's stand-in on a loopback port as the only name server. */
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    if (argc != 3 || res_init() != 0)
        return 2;
    _res.nscount = 1;
    _res.retry = _res.retrans = 1;
    _res.nsaddr_list[0] = (struct sockaddr_in){.sin_family = AF_INET,
                                               .sin_port = htons((uint16_t)strtoul(argv[1], NULL, 10)),
                                               .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct addrinfo *found = NULL;
    puts(getaddrinfo(argv[2], NULL, NULL, &found) == 0 ? "found" : "missing");
    freeaddrinfo(found);
    return 0;
}
