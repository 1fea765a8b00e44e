/* The module itself, and what its parts share. */
#include "python/core/core.h"

struct st_names st_names;
struct st_loans st_lent;

int st_truth_of(PyObject *result)
{
    ST_OWNED held = result;
    return held ? PyObject_IsTrue(held) : -1;
}

bool st_integer_of(PyObject *result, int64_t *number)
{
    ST_OWNED held = result;
    *number = held ? PyLong_AsLongLong(held) : -1;
    return *number != -1 || !PyErr_Occurred();
}

bool st_append_new(PyObject *list, PyObject *item)
{
    ST_OWNED held = item;
    return held && PyList_Append(list, held) == 0;
}

/* It bypasses the class's __new__, which is Python. */
PyObject *st_named_tuple(PyObject *type, int count, PyObject **fields)
{
    ST_OWNED plain = PyTuple_New(count);
    bool is_whole = plain != NULL;
    for (int i = 0; i < count; i++) {
        is_whole &= fields[i] != NULL;
        if (plain)
            PyTuple_SetItem(plain, i, fields[i]);
        else
            Py_XDECREF(fields[i]);
    }
    if (is_whole && !(PyType_Check(type) && PyType_IsSubtype((PyTypeObject *)type, &PyTuple_Type)))
        return PyErr_Format(PyExc_TypeError, "%R is no named tuple", type);
    ST_OWNED arguments = is_whole ? PyTuple_Pack(1, plain) : NULL;
    newfunc make = (newfunc)PyType_GetSlot(&PyTuple_Type, Py_tp_new);
    return arguments ? make((PyTypeObject *)type, arguments, NULL) : NULL;
}

PyObject *st_make_value(PyObject *name, PyObject *role, PyObject *content, long flags)
{
    PyObject *fields[] = {Py_XNewRef(name), Py_XNewRef(role), Py_XNewRef(content), PyLong_FromLong(flags)};
    return st_named_tuple(st_lent.Value, 4, fields);
}

bool st_takes(const char *function, Py_ssize_t given, Py_ssize_t count)
{
    if (given != count)
        PyErr_Format(PyExc_TypeError, "%s takes %zd arguments, not %zd", function, count, given);
    return given == count;
}

bool st_has_fields(PyObject *tuple, Py_ssize_t count)
{
    bool has = PyTuple_Check(tuple) && PyTuple_Size(tuple) == count;
    if (!has)
        PyErr_Format(PyExc_TypeError, "%R is no tuple of %zd", (PyObject *)Py_TYPE(tuple), count);
    return has;
}

void st_free_object(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *lend(PyObject *module, PyObject *positional, PyObject *loans)
{
    (void)module, (void)positional;
    Py_ssize_t taken = 0;
    PyObject *found;
#define TAKE(name) \
    if (loans && (found = PyDict_GetItemString(loans, #name))) { \
        ST_OWNED before = st_lent.name; \
        st_lent.name = Py_NewRef(found); \
        taken++; \
    }
    ST_LOANS(TAKE)
    if (loans && taken != PyDict_Size(loans))
        return PyErr_Format(PyExc_TypeError, "not all of %R are known", loans);
    return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"lend", (PyCFunction)(void (*)(void))lend, METH_VARARGS | METH_KEYWORDS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "steptrace._core", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void)
{
#define INTERN(name) \
    if (!(st_names.name = PyUnicode_InternFromString(#name))) \
        return NULL;
#define OWE(name) st_lent.name = Py_NewRef(Py_None);
    ST_NAMES(INTERN)
    ST_LOANS(OWE)
    ST_OWNED module = PyModule_Create(&definition);
    bool is_whole = module && st_add_library(module) && st_add_outline(module) && st_add_entry(module) &&
                    st_add_history(module) && st_add_encoder(module) && st_add_objects(module) &&
                    st_add_frames(module) && st_add_generators(module) && st_add_modules(module);
    return is_whole ? Py_NewRef(module) : NULL;
}
