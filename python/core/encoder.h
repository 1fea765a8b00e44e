/* The typed encoding of Python values: a JSON tree, with tensors as values of their own.
 *
 * What has never changed during the run is left out, as SAME. A replay's own start-up gives those values
 * again, and a variable's string that stays constant, such as a token, never reaches the trace.
 * docs/format.md lists the nodes, and _merge.py undoes them. */
#ifndef ST_CORE_ENCODER_H
#define ST_CORE_ENCODER_H

#include "python/core/history.h"
#include "python/core/json.h"

/* What is written even if it has not changed. */
typedef enum {
    ST_KEEP_CHANGES,
    ST_KEEP_NUMBERS,
    ST_KEEP_ALL
} st_keep;

typedef enum {
    ST_FAILED = -1,
    ST_SAME, /* and nothing is written */
    ST_WRITTEN
} st_node;

typedef struct {
    PyObject *role;
    PyObject *is_known; /* tells whether a tensor is saved as state; or None */
    bool deep;          /* also long containers, datasets, unchanged tensors and those that carry gradients */
    bool late;          /* a replay's warm-up does not get this far, so it lacks whatever is new here */
    bool is_state;      /* tensors of any size, always restored in place */
    PyObject *values, *generators, *roots;
    PyObject *visited; /* by address: a container, or the Value of a tensor */
    int64_t budget;
    st_json json;
} st_encoder;

/* Where a value is. It lives on the stack of the call that encodes the value. */
typedef struct st_place {
    struct st_place *outer;
    PyObject *key;
    bool is_item;        /* else it is an attribute */
    PyObject *path;      /* made when it is first asked for */
    st_history *history; /* NULL under ST_KEEP_ALL */
    st_keep keep;
    int depth;
} st_place;

/* The place holds the reference. */
PyObject *st_place_path(st_place *place);

/* A child's place. st_place_leave must follow. */
bool st_place_enter(st_place *inner, st_place *outer, PyObject *key, bool is_item);
void st_place_leave(st_place *place);

static inline st_node st_written(bool succeeded)
{
    return succeeded ? ST_WRITTEN : ST_FAILED;
}

/* What a failed question, or a "no", comes to. */
static inline st_node st_same_unless_failed(int answer)
{
    return answer < 0 ? ST_FAILED : ST_SAME;
}

st_node st_encode(st_encoder *encoder, PyObject *value, st_place *place);
st_node st_encode_tensor(st_encoder *encoder, PyObject *value, st_place *place, bool is_tensor);

/* Goes on with a patch of the members that are not SAME, which began at `start` in the text. */
bool st_encode_members(st_encoder *encoder, PyObject *members, st_place *place, size_t start);

/* Writes `["same"]` for ST_SAME. */
bool st_encode_fill_in(st_encoder *encoder, st_node node);

#endif
