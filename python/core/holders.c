/* Encoding whole holders, each as one tree. */
#include "python/core/encoder.h"

#include "steptrace.h"

/* The fields of _holder.Holder. */
enum {
    NAME,
    MEMBERS,
    WRITE,
    BATCH,
    HOLDER_FIELDS
};

/* Moves the members that are a step's data into a dict of their own. */
static PyObject *take_batch(PyObject *members, PyObject *rest, PyObject *batch)
{
    ST_OWNED data = PyDict_New();
    PyObject *name, *value;
    for (Py_ssize_t at = 0; data && PyDict_Next(members, &at, &name, &value);) {
        int is_data = PySet_Contains(batch, name);
        if (is_data < 0 ||
            (is_data && (PyDict_SetItem(data, name, value) != 0 || PyDict_DelItem(rest, name) != 0)))
            return NULL;
    }
    return Py_XNewRef(data);
}

static bool encode_patch(st_encoder *encoder, PyObject *holder, st_history *history, st_keep keep)
{
    PyObject *name = PyTuple_GetItem(holder, NAME), *members = PyTuple_GetItem(holder, MEMBERS);
    PyObject *batch = PyTuple_GetItem(holder, BATCH);
    if (!PyUnicode_Check(name) || !PyDict_Check(members) || !PyAnySet_Check(batch))
        return PyErr_Format(PyExc_TypeError, "the holder %R is ill-formed", name);
    bool has_batch = keep != ST_KEEP_ALL && PySet_Size(batch);
    ST_OWNED rest = has_batch ? PyDict_Copy(members) : Py_NewRef(members);
    if (rest && has_batch) {
        ST_OWNED data = take_batch(members, rest, batch);
        if (!data || !st_encode_members(encoder, data, &(st_place){.path = name, .keep = ST_KEEP_ALL}, 0))
            return false;
    }
    return rest &&
           st_encode_members(encoder, rest, &(st_place){.path = name, .history = history, .keep = keep}, 0);
}

static bool encode_holder(st_encoder *encoder, PyObject *holder, st_history *histories, st_keep keep)
{
    if (!st_has_fields(holder, HOLDER_FIELDS))
        return false;
    PyObject *name = PyTuple_GetItem(holder, NAME);
    st_history *history = histories ? st_history_child(histories, name) : NULL;
    st_json *json = &encoder->json;
    json->text.count = 0;
    json->is_spoilt = false;
    if ((histories && !history) || !encode_patch(encoder, holder, history, keep))
        return false;
    if (!json->text.count || json->is_spoilt)
        return true;
    ST_OWNED text = st_json_put(json, "}")
                        ? PyUnicode_FromStringAndSize(json->text.items, (Py_ssize_t)json->text.count)
                        : NULL;
    return st_append_new(encoder->values, st_make_value(name, encoder->role, text, STEPTRACE_STORE));
}

/* Returns the values, the generators and the roots. */
static PyObject *encode_holders(st_encoder encoder, PyObject *given, st_history *histories, st_keep keep)
{
    ST_OWNED holders = PySequence_Tuple(given);
    ST_OWNED values = encoder.values = PyList_New(0);
    ST_OWNED generators = encoder.generators = PyDict_New();
    ST_OWNED roots = encoder.roots = PyList_New(0);
    ST_OWNED visited = encoder.visited = PyDict_New();
    bool succeeded = holders && values && generators && roots && visited;
    for (Py_ssize_t i = 0; succeeded && i < PyTuple_Size(holders); i++)
        succeeded = encode_holder(&encoder, PyTuple_GetItem(holders, i), histories, keep);
    free(encoder.json.text.items);
    return succeeded ? PyTuple_Pack(3, values, generators, roots) : NULL;
}

static PyObject *encode_whole(PyObject *module, PyObject *const *given, Py_ssize_t count)
{
    (void)module;
    if (!st_takes("encode_whole", count, 2))
        return NULL;
    st_encoder encoder = {.role = given[1], .is_known = Py_None};
    encoder.is_state = PyLong_AsLong(encoder.role) != STEPTRACE_INPUT;
    ST_OWNED holders = PyTuple_Pack(1, given[0]);
    ST_OWNED found =
        holders && !PyErr_Occurred() ? encode_holders(encoder, holders, NULL, ST_KEEP_ALL) : NULL;
    return found ? Py_NewRef(PyTuple_GetItem(found, 0)) : NULL;
}

static PyObject *encode_tracked(PyObject *module, PyObject *const *given, Py_ssize_t count)
{
    (void)module;
    if (!st_takes("encode_tracked", count, 2))
        return NULL;
    st_encoder encoder = {.role = given[1], .is_known = Py_None, .deep = true, .is_state = true};
    ST_OWNED holders = PyTuple_Pack(1, given[0]);
    ST_OWNED history = holders ? st_history_new() : NULL;
    return history ? encode_holders(encoder, holders, (st_history *)history, ST_KEEP_NUMBERS) : NULL;
}

static PyObject *encode_changes(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *holders, *history;
    st_encoder encoder = {0};
    int deep, late;
    if (!PyArg_ParseTuple(arguments, "OOO!Opp", &holders, &encoder.role, st_history_type, &history,
                          &encoder.is_known, &deep, &late))
        return NULL;
    encoder.deep = deep;
    encoder.late = late;
    return encode_holders(encoder, holders, (st_history *)history, ST_KEEP_CHANGES);
}

static PyMethodDef functions[] = {
    ST_FAST("encode_whole", encode_whole),
    ST_FAST("encode_tracked", encode_tracked),
    {"encode_changes", encode_changes, METH_VARARGS, NULL},
    {0},
};

bool st_add_encoder(PyObject *module)
{
    return PyModule_AddFunctions(module, functions) == 0;
}
