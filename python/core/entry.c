/* Writing an entry to the log. */
#include "python/core/library.h"
#include "python/core/rows.h"

typedef struct {
    PyObject_HEAD struct steptrace_entry *handle;
    st_rows rows;
} entry;

/* `place` is a _sites.Site. */
static bool read_place(st_rows *rows, PyObject *place, struct steptrace_site *site)
{
    if (!st_has_fields(place, 4))
        return false;
    site->line = (int32_t)PyLong_AsLong(PyTuple_GetItem(place, 1));
    return !PyErr_Occurred() && (site->file = st_rows_text(rows, PyTuple_GetItem(place, 0), NULL)) &&
           (site->code = st_rows_text(rows, PyTuple_GetItem(place, 2), NULL)) &&
           (site->module = st_rows_text(rows, PyTuple_GetItem(place, 3), NULL));
}

static PyObject *begin(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {"kind", "name", "site", "phase", "micro_batch", "detail", NULL};
    struct steptrace_site site = {.size = sizeof site};
    PyObject *name = NULL, *place = NULL, *detail = NULL;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "I|UOIiU", names, &site.kind, &name, &place,
                                     &site.phase, &site.micro_batch, &detail))
        return NULL;
    ST_OWNED made = PyType_GenericAlloc(type, 0);
    ST_OWNED stream = made ? ST_ASK(st_lent.device, stream) : NULL;
    entry *self = (entry *)made;
    if (stream)
        st_rows_init(&self->rows);
    if (!stream || (place && !read_place(&self->rows, place, &site)) ||
        (name && !(site.name = st_rows_text(&self->rows, name, NULL))) ||
        (detail && !(site.detail = st_rows_text(&self->rows, detail, NULL))))
        return NULL;
    site.stream = PyLong_AsVoidPtr(stream);
    ST_WITHOUT_GIL(self->handle = st_library.begin(&site));
    return Py_NewRef(made);
}

static void free_entry(PyObject *self)
{
    st_rows_free(&((entry *)self)->rows);
    st_free_object(self);
}

static void add_rows(struct steptrace_entry *handle, const st_rows *rows)
{
    for (const st_row *row = rows->waiting.items; row < rows->waiting.items + rows->waiting.count; row++)
        st_library.add(handle, row->name, row->dtype, &row->view, rows->layouts.items + row->layout);
}

/* Tensors on the host are digested now. */
static void send_rows(entry *self)
{
    if (self->rows.waiting.count)
        ST_WITHOUT_GIL(add_rows(self->handle, &self->rows));
    self->rows.waiting.count = self->rows.layouts.count = 0;
}

static bool has_dtype(PyObject *memory, const char *dtype)
{
    const char *own = PyBytes_AsString(PyTuple_GetItem(memory, ST_DTYPE));
    return own && strcmp(own, dtype) == 0;
}

/* Whatever _memory.of takes. */
static bool add_any(entry *self, st_row row, PyObject *content, uint32_t kept)
{
    ST_OWNED memory = ST_IS(content, Memory) ? Py_NewRef(content) : ST_CALL(st_lent.memory_of, content);
    if (!memory || memory == Py_None || !st_has_fields(memory, ST_MEMORY_FIELDS))
        return memory == Py_None;
    bool is_state = has_dtype(memory, "state");
    /* A variable may still be in flight. */
    if (st_lent.on_use != Py_None && !is_state && row.view.role != STEPTRACE_VARIABLE &&
        st_truth_of(ST_CALL(st_lent.on_use, memory)) < 0)
        return false;
    if (!is_state && !has_dtype(memory, "text"))
        row.view.flags &= kept;
    st_rows *rows = &self->rows;
    if (!st_rows_add_memory(rows, row, memory, NULL))
        return false;
    if (rows->waiting.items[rows->waiting.count - 1].view.flags & STEPTRACE_COPIED) {
        send_rows(self); /* a copy is not kept until the commit: all of them together might not fit */
        Py_DECREF(rows->owners.items[--rows->owners.count]);
    }
    return true;
}

/* Tensors lose the flags that are not in `kept`. */
static bool add_one(entry *self, st_row row, PyObject *name, PyObject *content, uint32_t kept)
{
    if (!(row.name = st_rows_text(&self->rows, name, NULL)))
        return false;
    if (PyUnicode_CheckExact(content) || PyBytes_CheckExact(content))
        return st_rows_add_bytes(&self->rows, row, content);
    st_row plain = row;
    plain.view.flags &= kept;
    int added = st_lent.on_use == Py_None ? st_rows_add_plain(&self->rows, plain, content, NULL) : 0;
    return added ? added > 0 : add_any(self, row, content, kept);
}

static bool add_bunch(entry *self, st_row row, PyObject *bunch, uint32_t kept)
{
    ST_OWNED names = PySequence_Tuple(PyTuple_GetItem(bunch, 0));
    ST_OWNED tensors = names ? PySequence_Tuple(PyTuple_GetItem(bunch, 1)) : NULL;
    bool added = tensors && st_has_fields(tensors, PyTuple_Size(names));
    for (Py_ssize_t i = 0; added && i < PyTuple_Size(names); i++)
        added = add_one(self, row, PyTuple_GetItem(names, i), PyTuple_GetItem(tensors, i), kept);
    return added;
}

static bool read_row(st_row *row, PyObject *role, PyObject *item, PyObject *flags)
{
    *row = (st_row){.view = {.role = (uint32_t)PyLong_AsLong(role),
                             .flags = (uint32_t)PyLong_AsLong(flags),
                             .item = item ? (int32_t)PyLong_AsLong(item) : -1}};
    return !PyErr_Occurred();
}

static bool add_value(entry *self, PyObject *value, uint32_t kept)
{
    st_row row;
    if (!st_has_fields(value, 4) ||
        !read_row(&row, PyTuple_GetItem(value, 1), NULL, PyTuple_GetItem(value, 3)))
        return false;
    PyObject *content = PyTuple_GetItem(value, 2);
    return ST_IS(content, Bunch) ? add_bunch(self, row, content, kept)
                                 : add_one(self, row, PyTuple_GetItem(value, 0), content, kept);
}

static PyObject *add_values(PyObject *self, PyObject *given, uint32_t kept)
{
    ST_OWNED values = PySequence_Tuple(given);
    if (!values)
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_Size(values); i++)
        if (!add_value((entry *)self, PyTuple_GetItem(values, i), kept))
            return NULL;
    send_rows((entry *)self);
    return Py_NewRef(self);
}

static PyObject *add(PyObject *self, PyObject *values)
{
    return add_values(self, values, UINT32_MAX);
}

static PyObject *add_digests(PyObject *self, PyObject *values)
{
    return add_values(self, values, ~(uint32_t)STEPTRACE_STORE);
}

static PyObject *queue(PyObject *self, PyObject *const *given, Py_ssize_t count)
{
    st_rows *rows = &((entry *)self)->rows;
    st_row row;
    if (!st_takes("queue", count, 6) || !read_row(&row, given[1], given[3], given[4]) ||
        !(row.name = st_rows_text(rows, given[0], NULL)))
        return NULL;
    PyObject *content = given[2], *left_out = given[5];
    int added = st_rows_add_plain(rows, row, content, left_out);
    if (added)
        return added > 0 ? Py_NewRef(Py_None) : NULL;
    ST_OWNED memory = ST_CALL(st_lent.memory_of, content);
    bool is_done = memory == Py_None || (memory && st_rows_add_memory(rows, row, memory, left_out));
    return is_done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *send(PyObject *self, PyObject *unused)
{
    (void)unused;
    send_rows((entry *)self);
    return Py_NewRef(Py_None);
}

static PyObject *start(PyObject *self, PyObject *unused)
{
    (void)unused;
    ST_WITHOUT_GIL(st_library.start(((entry *)self)->handle));
    return Py_NewRef(Py_None);
}

static PyObject *commit(PyObject *object, PyObject *arguments)
{
    entry *self = (entry *)object;
    unsigned flags = 0;
    PyObject *error = Py_None;
    if (!PyArg_ParseTuple(arguments, "|IO", &flags, &error))
        return NULL;
    ST_OWNED described = error == Py_None ? NULL : ST_CALL(st_lent.describe_error, error);
    const char *message = described ? st_rows_text(&self->rows, described, NULL) : NULL;
    if (error != Py_None && !message)
        return NULL;
    struct steptrace_entry *handle = self->handle;
    self->handle = NULL;
    ST_WITHOUT_GIL(st_library.commit(handle, flags, message));
    return Py_NewRef(Py_None);
}

static PyObject *get_handle(PyObject *self, void *unused)
{
    (void)unused;
    void *handle = ((entry *)self)->handle;
    return handle ? PyLong_FromVoidPtr(handle) : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"add", add, METH_O, NULL},
    {"add_digests", add_digests, METH_O, NULL},
    ST_FAST("queue", queue),
    {"send", send, METH_NOARGS, NULL},
    {"start", start, METH_NOARGS, NULL},
    {"commit", commit, METH_VARARGS, NULL},
    {0},
};
static PyGetSetDef attributes[] = {{.name = "handle", .get = get_handle}, {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, begin},
    {Py_tp_dealloc, free_entry},
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {0},
};
static PyType_Spec spec = {.name = "steptrace._core.Entry", .basicsize = sizeof(entry), .slots = slots};

bool st_add_entry(PyObject *module)
{
    ST_OWNED type = PyType_FromSpec(&spec);
    return type && PyModule_AddObjectRef(module, "Entry", type) == 0;
}
