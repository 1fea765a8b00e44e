/* Preloaded, it makes syncing a file take 15 ms, so that a job outruns a recorder that is making room. */
#include <unistd.h>

int fsync(int file)
{
    (void)file;
    return usleep(15000);
}
