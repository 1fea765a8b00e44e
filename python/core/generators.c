/* The states of random number generators, which are asked for only when they may have changed. */
#include "python/core/core.h"

#include "steptrace.h"

static PyObject *torch_state(PyObject *module, PyObject *generator)
{
    (void)module;
    ST_OWNED state = ST_ASK(generator, get_state);
    int64_t address, size;
    if (!state || !st_integer_of(ST_ASK(state, data_ptr), &address) ||
        !st_integer_of(ST_GET(state, nbytes), &size))
        return NULL;
    return PyBytes_FromStringAndSize((const char *)(uintptr_t)address, size);
}

/* The size of what follows the object's head, or 0 if its type is not known to keep its state there. */
static Py_ssize_t body_size(PyObject *value)
{
    PyObject *size = PyDict_GetItemWithError(st_lent.bodies, (PyObject *)Py_TYPE(value));
    return size ? PyLong_AsSsize_t(size) - (Py_ssize_t)sizeof *value : 0;
}

/* The parts of a fingerprint, which is equal while the state is. */
typedef struct {
    const void *bytes;
    Py_ssize_t size;
} span;

static bool is_same(PyObject *fingerprint, span first, span second)
{
    const char *bytes = PyBytes_AsString(fingerprint);
    return bytes && PyBytes_Size(fingerprint) == first.size + second.size &&
           memcmp(bytes, first.bytes, (size_t)first.size) == 0 &&
           memcmp(bytes + first.size, second.bytes, (size_t)second.size) == 0;
}

static PyObject *join(span first, span second)
{
    PyObject *joined = PyBytes_FromStringAndSize(NULL, first.size + second.size);
    if (joined) {
        memcpy(PyBytes_AsString(joined), first.bytes, (size_t)first.size);
        memcpy(PyBytes_AsString(joined) + first.size, second.bytes, (size_t)second.size);
    }
    return joined;
}

/* Python's generator also has a number in store, and NumPy's have a bit generator. Returns its owner. */
static PyObject *find_rest(PyObject *generator, span *rest)
{
    bool is_pythons = ST_IS(generator, Random);
    PyObject *owner = PyObject_GetAttr(generator, is_pythons ? st_names.gauss_next : st_names._bit_generator);
    if (owner && owner != Py_None) {
        Py_ssize_t size = PyFloat_CheckExact(owner) ? (Py_ssize_t)sizeof(double) : body_size(owner);
        *rest = (span){size ? owner + 1 : NULL, size};
    }
    return owner;
}

static PyObject *observe(PyObject *name, PyObject *generator, PyObject *last, PyObject *role)
{
    span body = {generator + 1, body_size(generator)}, rest = {"", 0};
    ST_OWNED owner = body.size ? find_rest(generator, &rest) : NULL;
    ST_OWNED state = NULL;
    if (!PyErr_Occurred() && (!body.size || !rest.bytes)) {
        state =
            ST_IS(generator, Generator) ? torch_state(NULL, generator) : ST_CALL(st_lent.state_of, generator);
        body = state ? (span){PyBytes_AsString(state), PyBytes_Size(state)} : body;
        rest = (span){"", 0};
    }
    ST_OWNED known = PyErr_Occurred() ? NULL : Py_XNewRef(PyDict_GetItemWithError(last, name));
    if (known && is_same(PyTuple_GetItem(known, 0), body, rest))
        return Py_NewRef(PyTuple_GetItem(known, 1));
    ST_OWNED fingerprint = PyErr_Occurred() ? NULL : state ? Py_NewRef(state) : join(body, rest);
    if (fingerprint && !state)
        state = ST_CALL(st_lent.state_of, generator);
    ST_OWNED value = fingerprint ? st_make_value(name, role, state, STEPTRACE_STORE) : NULL;
    ST_OWNED pair = value ? PyTuple_Pack(2, fingerprint, value) : NULL;
    return pair && PyDict_SetItem(last, name, pair) == 0 ? Py_NewRef(value) : NULL;
}

static PyObject *observe_generators(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *named, *role, *last, *name, *generator;
    if (!PyArg_ParseTuple(arguments, "O!OO!", &PyDict_Type, &named, &role, &PyDict_Type, &last))
        return NULL;
    if (PyDict_Size(last) > PyDict_Size(named))
        PyDict_Clear(last);
    ST_OWNED values = PyList_New(0);
    for (Py_ssize_t at = 0; values && PyDict_Next(named, &at, &name, &generator);)
        if (!st_append_new(values, observe(name, generator, last, role)))
            return NULL;
    return Py_XNewRef(values);
}

static PyMethodDef functions[] = {
    {"torch_state", torch_state, METH_O, NULL},
    {"observe_generators", observe_generators, METH_VARARGS, NULL},
    {0},
};

bool st_add_generators(PyObject *module)
{
    return PyModule_AddFunctions(module, functions) == 0;
}
