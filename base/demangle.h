#ifndef ST_DEMANGLE_H
#define ST_DEMANGLE_H

/* A C++ symbol as its source spells it, which the caller frees. NULL for any other name. */
char *st_demangle(const char *symbol);

#endif
