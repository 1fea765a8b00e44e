#include "python/core/objects.h"

st_sort st_sort_of(PyObject *value)
{
    if (st_is_number(value))
        return ST_NUMBER;
    PyObject *known = PyDict_GetItemWithError(st_lent.sorts, (PyObject *)Py_TYPE(value));
    int64_t sort = ST_UNSORTED;
    if (known || !PyErr_Occurred())
        st_integer_of(known ? Py_NewRef(known) : ST_CALL(st_lent.sort_of, value), &sort);
    return (st_sort)sort;
}

static bool is_hidden(PyObject *key)
{
    return !PyUnicode_CheckExact(key) ||
           (PyUnicode_GetLength(key) >= 2 && PyUnicode_ReadChar(key, 0) == '_' &&
            PyUnicode_ReadChar(key, 1) == '_');
}

PyObject *st_copy_mapping(PyObject *mapping)
{
    return PyDict_CheckExact(mapping) ? PyDict_Copy(mapping) : ST_CALL((PyObject *)&PyDict_Type, mapping);
}

PyObject *st_without_dunders(PyObject *mapping)
{
    ST_OWNED whole = PyDict_CheckExact(mapping) ? Py_NewRef(mapping) : st_copy_mapping(mapping);
    ST_OWNED found = whole ? PyDict_Copy(whole) : NULL;
    PyObject *key;
    for (Py_ssize_t at = 0; found && PyDict_Next(whole, &at, &key, NULL);)
        if (is_hidden(key) && PyDict_DelItem(found, key) != 0)
            return NULL;
    return Py_XNewRef(found);
}

static bool add_cells(PyObject *found, PyObject *function)
{
    ST_OWNED cells = ST_GET(function, __closure__);
    if (!cells || cells == Py_None)
        return cells != NULL;
    ST_OWNED code = ST_GET(function, __code__);
    ST_OWNED names = code ? ST_GET(code, co_freevars) : NULL;
    if (!names || !st_has_fields(names, PyTuple_Size(cells)))
        return false;
    for (Py_ssize_t i = 0; i < PyTuple_Size(cells); i++) {
        ST_OWNED content = ST_GET(PyTuple_GetItem(cells, i), cell_contents);
        if (!content && PyErr_ExceptionMatches(PyExc_ValueError)) /* not assigned yet */
            PyErr_Clear();
        else if (!content || PyDict_SetItem(found, PyTuple_GetItem(names, i), content) != 0)
            return false;
    }
    return true;
}

static PyObject *attributes_of(PyObject *value, st_sort sort)
{
    ST_OWNED own = PyObject_GenericGetAttr(value, st_names.__dict__);
    if (!own && !PyErr_ExceptionMatches(PyExc_AttributeError))
        return NULL;
    PyErr_Clear();
    ST_OWNED found = own ? st_without_dunders(own) : PyDict_New();
    return found && (sort != ST_FUNCTION || add_cells(found, value)) ? Py_NewRef(found) : NULL;
}

PyObject *st_members_of(PyObject *value, st_sort sort)
{
    int is_special = sort == ST_FUNCTION ? 0
                     : sort == ST_MODULE
                         ? 1
                         : st_truth_of(ST_CALL(st_lent.has_slots, (PyObject *)Py_TYPE(value)));
    return is_special < 0 ? NULL : is_special ? ST_CALL(st_lent.members, value) : attributes_of(value, sort);
}

static PyObject *attributes(PyObject *module, PyObject *value)
{
    (void)module;
    st_sort sort = st_sort_of(value);
    return sort == ST_UNSORTED ? NULL : attributes_of(value, sort);
}

static PyObject *without_dunders(PyObject *module, PyObject *mapping)
{
    (void)module;
    return st_without_dunders(mapping);
}

static PyMethodDef functions[] = {
    {"without_dunders", without_dunders, METH_O, NULL},
    {"attributes", attributes, METH_O, NULL},
    {0},
};

bool st_add_objects(PyObject *module)
{
    return PyModule_AddFunctions(module, functions) == 0;
}
