/* How the job's Python objects are seen. No property or __getattr__ of the job runs. */
#ifndef ST_CORE_OBJECTS_H
#define ST_CORE_OBJECTS_H

#include "python/core/core.h"

/* _objects.Sort. */
typedef enum {
    ST_UNSORTED = -1, /* after a failure */
    ST_NUMBER = 1,
    ST_STRING,
    ST_NUMPY_NUMBER,
    ST_TENSOR,
    ST_ARRAY,
    ST_GENERATOR,
    ST_SEQUENCE,
    ST_MAPPING,
    ST_MODULE,
    ST_SCHEDULER,
    ST_DATASET,
    ST_OBJECT,
    ST_FOREIGN,
    ST_FUNCTION,
    ST_CLASS,
    ST_OPAQUE,
} st_sort;

static inline bool st_is_number(PyObject *value)
{
    return PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBool_Check(value) || value == Py_None;
}

st_sort st_sort_of(PyObject *value);

/* Each gives a new dict. */
PyObject *st_copy_mapping(PyObject *mapping);
PyObject *st_without_dunders(PyObject *mapping);

/* _objects.members, which it calls only for a module and for an object with slots. */
PyObject *st_members_of(PyObject *value, st_sort sort);

#endif
