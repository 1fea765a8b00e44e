/* Values on their way into an entry. They are sent together, since each call of the library gives up the
 * GIL, and another thread of the job may then keep it for milliseconds. */
#ifndef ST_CORE_ROWS_H
#define ST_CORE_ROWS_H

#include "python/core/core.h"

#include "base/array.h"
#include "steptrace.h"

typedef struct {
    const char *name, *dtype;
    struct steptrace_view view;
    size_t layout; /* its start in `layouts` */
} st_row;

typedef struct {
    ST_ARRAY(st_row) waiting;
    ST_ARRAY(int64_t) layouts;
    ST_ARRAY(PyObject *) owners; /* the library may read them until the commit */
    int64_t reached;             /* 1 more than the device that the library was found to work on */
} st_rows;

/* The text as UTF-8, which lasts as long as the rows. Bytes are taken as they are. */
const char *st_rows_text(st_rows *rows, PyObject *text, Py_ssize_t *size);

/* In these, `row` comes with its name, role, item and flags. `left_out` holds numbers of storages, or is
 * NULL. A str is text, and bytes are a generator's state. */
bool st_rows_add_bytes(st_rows *rows, st_row row, PyObject *content);
bool st_rows_add_memory(st_rows *rows, st_row row, PyObject *memory, PyObject *left_out);

/* What st_rows_add_memory does with _memory.of_tensor, for the usual tensor. 0, having done nothing, for
 * any other. */
int st_rows_add_plain(st_rows *rows, st_row row, PyObject *tensor, PyObject *left_out);

/* The fields of _memory.Memory. */
enum {
    ST_DTYPE,
    ST_ITEM_SIZE,
    ST_ADDRESS,
    ST_LAYOUT,
    ST_STORAGE,
    ST_OFFSET,
    ST_OWNER,
    ST_FLAGS,
    ST_MEMORY_FIELDS
};

void st_rows_init(st_rows *rows);
void st_rows_free(st_rows *rows);

#endif
