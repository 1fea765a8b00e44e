#include "replay/isolate/landlock.h"

#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "replay/isolate/state.h"

/* Newer than the oldest kernel headers that we build with. */
#define ACCESS_REFER (1ULL << 13)
#define ACCESS_TRUNCATE (1ULL << 14)

#define ACCESS_FILE (LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define ACCESS_DIRECTORY \
    (LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_CHAR | \
     LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK | \
     LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_BLOCK | LANDLOCK_ACCESS_FS_MAKE_SYM | \
     ACCESS_REFER)

static void allow_descriptor(int ruleset, int fd, uint64_t access)
{
    struct landlock_path_beneath_attr rule = {.allowed_access = access, .parent_fd = fd};
    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static void allow_tree(int ruleset, const char *path, uint64_t access)
{
    int fd = libc.openat(AT_FDCWD, path, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return;
    allow_descriptor(ruleset, fd, access);
    close(fd);
}

void landlock_restrict_writes(void)
{
    /* Version 1 forbids every rename between directories, which the overlay itself needs. */
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (version < 2)
        return;
    uint64_t access = (ACCESS_FILE | ACCESS_DIRECTORY) & ~(version < 3 ? ACCESS_TRUNCATE : 0);
    struct landlock_ruleset_attr attributes = {.handled_access_fs = access};
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0);
    if (ruleset < 0)
        return;
    allow_tree(ruleset, isolation.scratch, access);
    allow_tree(ruleset, "/dev", access);
    allow_tree(ruleset, "/proc", access);
    /* /dev/stdout reopens the file that output was redirected to. */
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
            allow_descriptor(ruleset, fd, access & ACCESS_FILE);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        syscall(SYS_landlock_restrict_self, ruleset, 0);
    close(ruleset);
}
