#include "python/core/library.h"

#include <dlfcn.h>

struct st_library st_library;

static PyObject *step(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    int64_t number;
    ST_WITHOUT_GIL(number = st_library.step());
    return PyLong_FromLongLong(number);
}

static PyObject *wanted(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    uint32_t wishes;
    ST_WITHOUT_GIL(wishes = st_library.wanted());
    return PyLong_FromUnsignedLong(wishes);
}

static PyObject *progress(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    st_library.progress();
    return Py_NewRef(Py_None);
}

static PyObject *await_snapshot(PyObject *module, PyObject *given)
{
    (void)module;
    void *stream = PyLong_AsVoidPtr(given);
    if (PyErr_Occurred())
        return NULL;
    ST_WITHOUT_GIL(st_library.await_snapshot(stream));
    return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"step", step, METH_NOARGS, NULL},
    {"wanted", wanted, METH_NOARGS, NULL},
    {"progress", progress, METH_NOARGS, NULL},
    {"await_snapshot", await_snapshot, METH_O, NULL},
    {0},
};

bool st_add_library(PyObject *module)
{
    const char *path = getenv("STEPTRACE_LIBRARY");
    void *found = path ? dlopen(path, RTLD_NOW) : NULL;
#define FIND(name) &&(*(void **)&st_library.name = dlsym(found, "steptrace_" #name))
    if (found ST_CALLS(FIND))
        return PyModule_AddFunctions(module, functions) == 0;
    return PyErr_Format(PyExc_ImportError, "%s", path ? dlerror() : "STEPTRACE_LIBRARY is not set");
}
