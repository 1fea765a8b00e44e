/* The encoding's tensors and arrays. */
#include "python/core/encoder.h"

#include "steptrace.h"

enum {
    MAX_VARIABLE_BYTES = 64 << 20,
    MAX_REREAD_BYTES = 1 << 16, /* an array has no version, so a small one is always read */
};

static int is_set(PyObject *result)
{
    ST_OWNED held = result;
    return held ? held != Py_None : -1;
}

/* Most tensors are, and need no further question. */
static int is_dense_tensor(PyObject *tensor)
{
    ST_OWNED layout = st_is_plain_tensor(tensor) ? ST_GET(tensor, layout) : Py_NewRef(Py_None);
    if (layout != st_lent.strided)
        return layout ? 0 : -1;
    int is_nested = st_truth_of(ST_GET(tensor, is_nested));
    int is_meta = is_nested ? is_nested : st_truth_of(ST_GET(tensor, is_meta));
    return is_meta < 0 ? -1 : !is_meta;
}

static int is_left_out(st_encoder *encoder, PyObject *tensor, st_place *place, bool is_dense)
{
    int answer = encoder->deep && place->keep != ST_KEEP_ALL ? 0 : is_set(ST_GET(tensor, grad_fn));
    if (answer)
        return answer;
    if (!is_dense && (answer = is_set(ST_CALL(st_lent.local_part, tensor))) <= 0)
        return answer < 0 ? -1 : 1;
    if ((answer = PyObject_IsTrue(st_lent.in_flight)) > 0)
        answer = st_truth_of(ST_CALL(st_lent.is_in_flight, tensor));
    return answer || encoder->is_known == Py_None ? answer : st_truth_of(ST_CALL(encoder->is_known, tensor));
}

static bool encode_part(st_encoder *encoder, PyObject *whole, st_place *outer, PyObject *method,
                        const char *name)
{
    ST_OWNED key = PyUnicode_FromString(name);
    ST_OWNED part = key ? PyObject_CallMethodObjArgs(whole, method, NULL) : NULL;
    st_place place = {0};
    bool succeeded = part && st_place_enter(&place, outer, key, false) &&
                     st_encode_fill_in(encoder, st_encode_tensor(encoder, part, &place, true));
    st_place_leave(&place);
    return succeeded && st_json_put(&encoder->json, ",");
}

static st_node encode_sparse(st_encoder *encoder, PyObject *tensor, st_place *place)
{
    st_json *json = &encoder->json;
    ST_OWNED shape = ST_GET(tensor, shape);
    bool succeeded = shape && st_json_put(json, "[\"sparse\",") &&
                     encode_part(encoder, tensor, place, st_names._indices, "indices") &&
                     encode_part(encoder, tensor, place, st_names._values, "values") &&
                     st_json_put(json, "[");
    for (Py_ssize_t i = 0; succeeded && i < PyTuple_Size(shape); i++)
        succeeded = (!i || st_json_put(json, ",")) && st_json_scalar(json, PyTuple_GetItem(shape, i));
    return st_written(succeeded && st_json_put(json, "],") &&
                      st_json_new_scalar(json, ST_ASK(tensor, is_coalesced)) && st_json_put(json, "]"));
}

static bool read_version(PyObject *tensor, int64_t *version)
{
    int has_none = st_truth_of(ST_ASK(tensor, is_inference));
    *version = 0;
    return has_none ? has_none > 0 : st_integer_of(ST_GET(tensor, _version), version);
}

/* Whether a variable's value is to be stored now. */
static int follow(st_encoder *encoder, PyObject *value, st_place *place, bool is_tensor, long *flags)
{
    int64_t size, version;
    if (!st_integer_of(ST_GET(value, nbytes), &size))
        return -1;
    version = size > MAX_REREAD_BYTES ? 0 : ST_UNVERSIONED;
    st_sighting found;
    if ((is_tensor && !read_version(value, &version)) ||
        !st_history_follow(place->history, value, version, encoder->deep, &found))
        return -1;
    *flags |= found.is_long_lived ? STEPTRACE_LONG_LIVED : 0;
    return size <= MAX_VARIABLE_BYTES && (encoder->deep || !found.is_unchanged);
}

/* The path under which it is stored, which is the first that led to it. */
static PyObject *store(st_encoder *encoder, PyObject *value, st_place *place, long flags)
{
    ST_OWNED address = PyLong_FromVoidPtr(value);
    PyObject *known = address ? PyDict_GetItemWithError(encoder->visited, address) : NULL;
    if (known || PyErr_Occurred())
        return known ? PyTuple_GetItem(known, 0) : NULL;
    ST_OWNED made = st_make_value(st_place_path(place), encoder->role, value, flags);
    return made && PyDict_SetItem(encoder->visited, address, made) == 0 &&
                   PyList_Append(encoder->values, made) == 0
               ? place->path
               : NULL;
}

static bool put_device(st_json *json, PyObject *tensor)
{
    int is_cpu = st_truth_of(ST_GET(tensor, is_cpu));
    ST_OWNED device = is_cpu ? NULL : ST_GET(tensor, device);
    return is_cpu > 0 ? st_json_put(json, ",\"cpu\"")
                      : device && st_json_put(json, ",") && st_json_new_scalar(json, PyObject_Str(device));
}

st_node st_encode_tensor(st_encoder *encoder, PyObject *value, st_place *place, bool is_tensor)
{
    int is_dense = is_tensor ? is_dense_tensor(value) : 1;
    int answer = is_dense < 0 ? -1 : is_tensor ? is_left_out(encoder, value, place, is_dense) : 0;
    if (answer)
        return st_same_unless_failed(answer);
    if (!is_dense && (answer = st_truth_of(ST_GET(value, is_sparse))))
        return answer < 0 ? ST_FAILED : encode_sparse(encoder, value, place);
    long flags = STEPTRACE_STORE;
    if (encoder->is_state || place->keep == ST_KEEP_ALL)
        flags |= encoder->is_state ? STEPTRACE_LONG_LIVED : STEPTRACE_BATCH;
    else if ((answer = follow(encoder, value, place, is_tensor, &flags)) <= 0)
        return st_same_unless_failed(answer);
    st_json *json = &encoder->json;
    PyObject *path = store(encoder, value, place, flags);
    return st_written(path && st_json_put(json, is_tensor ? "[\"tensor\"," : "[\"array\",") &&
                      st_json_scalar(json, path) && (!is_tensor || put_device(json, value)) &&
                      st_json_put(json, "]"));
}
