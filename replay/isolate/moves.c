#include "replay/isolate/moves.h"

#include "replay/isolate/path.h"
#include "replay/isolate/state.h"

/* Move n is two symbolic links: 2n to the old name, and 2n + 1 to the new. */
static int slot_path(char *out, uint64_t slot)
{
    char name[NUMBER_SIZE];
    return scratch_path(out, "overlay/moves", format_number(name, slot));
}

static int write_slot(uint64_t slot, const char *text)
{
    char path[PATH_MAX];
    if (slot_path(path, slot) != 0)
        return -1;
    libc.unlinkat(AT_FDCWD, path, 0); /* left by a process that died before it counted the move */
    return libc.symlinkat(text, AT_FDCWD, path);
}

static int read_slot(char *out, uint64_t slot)
{
    char path[PATH_MAX];
    return slot_path(path, slot) == 0 ? path_read_link(out, path) : -1;
}

int moves_add(const char *from, const char *to)
{
    uint64_t move = isolation.counters->moves;
    if (write_slot(2 * move, from) != 0 || write_slot(2 * move + 1, to) != 0)
        return -1;
    isolation.counters->moves++;
    return 0;
}

int moves_apply(char *path)
{
    const char *rest = path_below(path, isolation.upper_root);
    if (rest)
        return path_copy(path, *rest ? rest : "/") == 0 ? 1 : -1;
    if (path_below(path, isolation.scratch))
        return 0;
    int moved = 0;
    for (uint64_t move = 0; move < isolation.counters->moves; move++) {
        char name[PATH_MAX];
        if (read_slot(name, 2 * move) != 0)
            return -1;
        rest = path_below(path, name);
        if (!rest)
            continue;
        if (read_slot(name, 2 * move + 1) != 0 || path_append(name, rest) != 0)
            return -1;
        path_copy(path, name);
        moved = 1;
    }
    return moved;
}
