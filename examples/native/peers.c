/* Rank 0 hands out NCCL's unique id over TCP, at MASTER_ADDR and MASTER_PORT. A replay sets both anew. */
#define _POSIX_C_SOURCE 200809L
#include "peers.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum {
    DEFAULT_PORT = 29500,
    PATIENCE_SECONDS = 120,
    TRIES_PER_SECOND = 20,
};

/* As much of nccl.h as is needed. */
enum {
    NCCL_SUM = 0,
    NCCL_FLOAT32 = 7
};
typedef struct {
    char bytes[128];
} unique_id;

static struct {
    const char *(*GetErrorString)(int result);
    int (*GetUniqueId)(unique_id *id);
    int (*CommInitRank)(void **communicator, int ranks, unique_id id, int rank);
    int (*CommDestroy)(void *communicator);
    int (*AllReduce)(const void *from, void *to, size_t count, int type, int reduction, void *communicator,
                     void *stream);
} nccl;
static void *communicator;

static _Noreturn void fail(const char *what, const char *why)
{
    fprintf(stderr, "trainer: %s: %s\n", what, why);
    exit(1);
}

static void check(int result, const char *call)
{
    if (result)
        fail(call, nccl.GetErrorString(result));
}
#define NCCL(function, ...) check(nccl.function(__VA_ARGS__), "nccl" #function)

int peers_setting(const char *name, int otherwise)
{
    const char *text = getenv(name);
    char *end = NULL;
    long number = text ? strtol(text, &end, 10) : otherwise;
    if (text && (end == text || *end || number < 0 || number >= INT_MAX))
        fail(name, "it is not a count");
    return (int)number;
}

static void *find(const char *name)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function)
        fail("several ranks need NCCL on LD_LIBRARY_PATH", dlerror());
    return function;
}
#define LOAD(function) (*(void **)&nccl.function = find("nccl" #function))

static struct addrinfo *find_master(void)
{
    /* torchrun's own store may be listening on MASTER_PORT. */
    const char *store = getenv("TORCHELASTIC_USE_AGENT_STORE");
    bool is_taken = store && strcmp(store, "True") == 0;
    char port[16];
    snprintf(port, sizeof port, "%d", peers_setting("MASTER_PORT", DEFAULT_PORT) + is_taken);
    const char *host = getenv("MASTER_ADDR");
    struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *found = NULL;
    int result = getaddrinfo(host ? host : "127.0.0.1", port, &wanted, &found);
    if (result)
        fail("MASTER_ADDR", gai_strerror(result));
    return found;
}

static int open_socket(void)
{
    int made = socket(AF_INET, SOCK_STREAM, 0);
    if (made < 0 || setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        setsockopt(made, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = PATIENCE_SECONDS},
                   sizeof(struct timeval)))
        fail("cannot open a socket", strerror(errno));
    return made;
}

static void hand_out(const unique_id *id, const struct addrinfo *master, int ranks)
{
    int listener = open_socket();
    if (bind(listener, master->ai_addr, master->ai_addrlen) || listen(listener, ranks))
        fail("cannot listen on MASTER_PORT", strerror(errno));
    for (int served = 1; served < ranks; served++) {
        int peer = accept(listener, NULL, NULL);
        if (peer < 0 || send(peer, id, sizeof *id, MSG_NOSIGNAL) != sizeof *id)
            fail("a rank did not arrive", strerror(errno));
        close(peer);
    }
    close(listener);
}

static void fetch(unique_id *id, const struct addrinfo *master)
{
    for (int tries = 0; tries < PATIENCE_SECONDS * TRIES_PER_SECOND; tries++) {
        int line = open_socket();
        bool connected = connect(line, master->ai_addr, master->ai_addrlen) == 0;
        if (connected && recv(line, id, sizeof *id, MSG_WAITALL) != sizeof *id)
            fail("MASTER_PORT", "what listens there is not rank 0");
        close(line);
        if (connected)
            return;
        nanosleep(&(struct timespec){.tv_nsec = 1000000000 / TRIES_PER_SECOND}, NULL);
    }
    fail("MASTER_PORT", "rank 0 did not arrive");
}

void peers_join(int rank, int ranks)
{
    if (rank >= ranks)
        fail("RANK", "it is not below WORLD_SIZE");
    LOAD(GetErrorString);
    LOAD(GetUniqueId);
    LOAD(CommInitRank);
    LOAD(CommDestroy);
    LOAD(AllReduce);
    unique_id id;
    struct addrinfo *master = find_master();
    if (rank == 0) {
        NCCL(GetUniqueId, &id);
        hand_out(&id, master, ranks);
    } else {
        fetch(&id, master);
    }
    freeaddrinfo(master);
    NCCL(CommInitRank, &communicator, ranks, id, rank);
}

void peers_leave(void)
{
    if (communicator)
        NCCL(CommDestroy, communicator);
}

void backend_sum_over_peers(float *data, size_t count, void *stream)
{
    NCCL(AllReduce, data, data, count, NCCL_FLOAT32, NCCL_SUM, communicator, stream);
}
