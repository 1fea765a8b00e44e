/* Reading and changing running frames. */
#include "python/core/objects.h"

#include <dlfcn.h>

enum {
    IS_FUNCTION = 1, /* CO_OPTIMIZED */
    WRITE_THROUGH_LOCALS = 0x030D0000,
};

/* Outside the stable ABI, and needed only before 3.13. */
static void (*locals_to_fast)(PyObject *frame, int clear);

/* Whether `frame` is one. It is None beyond the outermost. */
static bool is_frame(PyObject *frame)
{
    if (frame && frame != Py_None && !ST_IS(frame, FrameType))
        PyErr_SetString(PyExc_TypeError, "a frame is needed");
    return frame && ST_IS(frame, FrameType);
}

static void go_outwards(PyObject **frame)
{
    ST_OWNED inner = *frame;
    *frame = ST_GET(inner, f_back);
}

/* From the innermost frame outwards. PyErr_Occurred tells afterwards whether it failed. */
#define EACH_FRAME(frame, innermost) \
    for (ST_OWNED frame = Py_NewRef(innermost); is_frame(frame); go_outwards(&(frame)))

static PyObject *code_of(PyObject *frame)
{
    return (PyObject *)PyFrame_GetCode((PyFrameObject *)frame);
}

static long line_of(PyObject *frame)
{
    int line = PyFrame_GetLineNumber((PyFrameObject *)frame);
    return line < 0 ? 0 : line;
}

static bool remove_all(PyObject *copy, PyObject *code, PyObject *attribute)
{
    ST_OWNED names = PyObject_GetAttr(code, attribute);
    for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); i++) {
        PyObject *name = PyTuple_GetItem(names, i);
        int is_there = PyDict_Contains(copy, name);
        if (is_there < 0 || (is_there && PyDict_DelItem(copy, name) != 0))
            return false;
    }
    return names != NULL;
}

/* Before 3.13, f_locals is a lasting copy, which would keep alive what the job deletes. */
static bool release(PyObject *frame, PyObject *copy)
{
    ST_OWNED code = code_of(frame);
    int64_t flags = 0;
    if (locals_to_fast && !st_integer_of(ST_GET(code, co_flags), &flags))
        return false;
    if (!locals_to_fast || !(flags & IS_FUNCTION))
        return true;
    locals_to_fast(frame, 0);
    if (Py_REFCNT(copy) > 2) /* beside the frame and our caller, the job has kept its locals() */
        return true;
    return remove_all(copy, code, st_names.co_varnames) && remove_all(copy, code, st_names.co_cellvars) &&
           remove_all(copy, code, st_names.co_freevars);
}

static PyObject *read_locals(PyObject *module, PyObject *frame)
{
    (void)module;
    if (!is_frame(frame))
        return PyErr_Format(PyExc_TypeError, "a frame is needed");
    ST_OWNED view = ST_GET(frame, f_locals);
    ST_OWNED found = view ? st_copy_mapping(view) : NULL;
    return found && release(frame, view) ? Py_NewRef(found) : NULL;
}

static PyObject *write_local(PyObject *frame, PyObject *const *given, Py_ssize_t count)
{
    ST_OWNED view = st_takes("write_local", count, 2) ? ST_GET(frame, f_locals) : NULL;
    return view && PyObject_SetItem(view, given[0], given[1]) == 0 && release(frame, view)
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyMethodDef local_writer = ST_FAST("write_local", write_local);

/* 0 if a holder has that name already. */
static int is_new(PyObject *holders, PyObject *name)
{
    for (Py_ssize_t i = 0; name && i < PyList_Size(holders); i++) {
        int is_equal = PyObject_RichCompareBool(PyTuple_GetItem(PyList_GetItem(holders, i), 0), name, Py_EQ);
        if (is_equal)
            return is_equal < 0 ? -1 : 0;
    }
    return name ? 1 : -1;
}

/* It takes over `members` and `write`. */
static bool add_holder(PyObject *holders, PyObject *name, PyObject *members, PyObject *write, PyObject *batch)
{
    PyObject *fields[] = {Py_XNewRef(name), members, write, Py_NewRef(batch)};
    return st_append_new(holders, st_named_tuple(st_lent.Holder, 4, fields));
}

/* Its locals, and its globals if they are the user's. Whichever comes first holds the batch. */
static bool add_scopes(PyObject *holders, PyObject *frame, bool is_users, PyObject *batch, PyObject *nothing)
{
    ST_OWNED code = code_of(frame);
    ST_OWNED function = ST_GET(code, co_qualname);
    bool is_module = function && PyUnicode_CompareWithASCIIString(function, "<module>") == 0;
    int is_added = is_module ? 0 : is_new(holders, function);
    if (is_added < 0)
        return false;
    if (is_added) {
        PyObject *members = read_locals(NULL, frame);
        if (!members || !add_holder(holders, function, members, PyCFunction_New(&local_writer, frame), batch))
            return false;
        batch = nothing;
    }
    if (!is_users && !is_module)
        return true;
    ST_OWNED home = ST_GET(frame, f_globals);
    PyObject *known = home ? PyDict_GetItemWithError(home, st_names.__name__) : NULL;
    ST_OWNED name = PyErr_Occurred() ? NULL : PyObject_Str(known ? known : Py_None);
    if ((is_added = is_new(holders, name)) <= 0)
        return is_added == 0;
    PyObject *members = st_without_dunders(home);
    return members && add_holder(holders, name, members, ST_GET(home, __setitem__), batch);
}

static PyObject *scopes(PyObject *module, PyObject *const *given, Py_ssize_t count)
{
    (void)module;
    ST_OWNED holders = st_takes("scopes", count, 3) ? PyList_New(0) : NULL;
    ST_OWNED nothing = holders ? PyFrozenSet_New(NULL) : NULL;
    if (!nothing)
        return NULL;
    EACH_FRAME (frame, given[0]) {
        ST_OWNED code = code_of(frame);
        ST_OWNED path = ST_GET(code, co_filename);
        ST_OWNED address = path ? PyLong_FromVoidPtr(code) : NULL;
        int is_users = address ? st_truth_of(ST_CALL(st_lent.is_user_file, path)) : -1;
        int is_wanted = is_users ? is_users : PySet_Contains(given[1], address);
        if (is_wanted < 0 || (is_wanted && !add_scopes(holders, frame, is_users,
                                                       frame == given[0] ? given[2] : nothing, nothing)))
            return NULL;
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(holders);
}

static PyObject *user_site(PyObject *module, PyObject *innermost)
{
    (void)module;
    EACH_FRAME (frame, innermost) {
        ST_OWNED code = code_of(frame);
        ST_OWNED path = ST_GET(code, co_filename);
        int is_users = path ? st_truth_of(ST_CALL(st_lent.is_user_file, path)) : -1;
        ST_OWNED line = is_users > 0 ? PyLong_FromLong(line_of(frame)) : NULL;
        if (is_users)
            return line ? ST_CALL(st_lent.site_at, path, line) : NULL;
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *positions(PyObject *module, PyObject *innermost)
{
    (void)module;
    ST_OWNED found = PyDict_New();
    if (!found)
        return NULL;
    EACH_FRAME (frame, innermost) {
        ST_OWNED code = code_of(frame);
        ST_OWNED address = PyLong_FromVoidPtr(frame);
        ST_OWNED position =
            address ? Py_BuildValue("Kl", (unsigned long long)(uintptr_t)code, line_of(frame)) : NULL;
        if (!position || PyDict_SetItem(found, address, position) != 0)
            return NULL;
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(found);
}

static PyMethodDef functions[] = {
    {"read_locals", read_locals, METH_O, NULL},
    ST_FAST("scopes", scopes),
    {"user_site", user_site, METH_O, NULL},
    {"positions", positions, METH_O, NULL},
    {0},
};

bool st_add_frames(PyObject *module)
{
    if (Py_Version < WRITE_THROUGH_LOCALS &&
        !(*(void **)&locals_to_fast = dlsym(RTLD_DEFAULT, "PyFrame_LocalsToFast")))
        return PyErr_Format(PyExc_ImportError, "%s", dlerror());
    return PyModule_AddFunctions(module, functions) == 0;
}
