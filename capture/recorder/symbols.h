/* From an address in another process to its function, file and line. */
#ifndef ST_SYMBOLS_H
#define ST_SYMBOLS_H

#include "base/log.h"

#include <elfutils/libdwfl.h>

typedef struct {
    Dwfl *modules;
    st_log known; /* a look-up scans a library's whole table, and threads share most addresses */
    st_map first_known;
} st_symbols;

/* Adds copies of `entry` for the functions inlined at the address and for the one that holds it, and counts
 * its ordinal on. */
void st_symbols_add_frames(st_symbols *symbols, st_log *log, st_entry *entry, uint64_t address);

/* Leaves the modules. */
void st_symbols_free(st_symbols *symbols);

#endif
