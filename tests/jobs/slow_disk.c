/* Preloaded, it makes finishing a snapshot's file take 10 ms. */
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int renameat2(int from_directory, const char *from, int to_directory, const char *to, unsigned flags)
{
    if (strstr(to, "/snapshot-"))
        usleep(10000);
    return (int)syscall(SYS_renameat2, from_directory, from, to_directory, to, flags);
}
