#include "python/core/history.h"

PyTypeObject *st_history_type;

static void replace(PyObject **field, PyObject *value)
{
    ST_OWNED before = *field;
    *field = value;
}

PyObject *st_history_new(void)
{
    return PyType_GenericAlloc(st_history_type, 0);
}

st_history *st_history_child(st_history *parent, PyObject *key)
{
    if (!parent->children && !(parent->children = PyDict_New()))
        return NULL;
    PyObject *found = PyDict_GetItemWithError(parent->children, key);
    if (found || PyErr_Occurred())
        return (st_history *)found;
    ST_OWNED made = st_history_new();
    return made && PyDict_SetItem(parent->children, key, made) == 0 ? (st_history *)made : NULL;
}

int st_history_has_varied(st_history *history, PyObject *value, bool if_new)
{
    ST_OWNED held = value;
    if (!value)
        return -1;
    if (!history->first) {
        history->first = Py_NewRef(value);
        history->varied = if_new;
    } else if (!history->varied) {
        int differs =
            Py_TYPE(history->first) != Py_TYPE(value)
                ? 1
                : st_truth_of(PyObject_RichCompare(history->first, value, Py_NE)); /* as a NaN does */
        if (differs < 0)
            return -1;
        history->varied = differs;
    }
    return history->varied;
}

bool st_history_forget_all_but(st_history *history, PyObject *keys, Py_ssize_t count)
{
    if (!history->children || PyDict_Size(history->children) <= count)
        return true;
    ST_OWNED kept = PyDict_New();
    if (!kept)
        return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        ST_OWNED key = keys ? Py_NewRef(PyTuple_GetItem(keys, i)) : PyLong_FromSsize_t(i);
        PyObject *child = key ? (PyObject *)st_history_child(history, key) : NULL;
        if (!child || PyDict_SetItem(kept, key, child) != 0)
            return false;
    }
    replace(&history->children, Py_NewRef(kept));
    return true;
}

static int refers_to(PyObject *reference, PyObject *value)
{
    ST_OWNED found = reference ? PyObject_CallNoArgs(reference) : NULL;
    return reference && !found ? -1 : found == value;
}

bool st_history_follow(st_history *history, PyObject *value, int64_t version, bool deep, st_sighting *found)
{
    int is_same = refers_to(history->last, value);
    if (is_same < 0)
        return false;
    found->is_long_lived = is_same && history->first == history->last;
    if (!is_same) {
        replace(&history->last, PyWeakref_NewRef(value, NULL));
        history->varied = true;
        history->version = ST_UNVERSIONED;
        if (!history->first)
            history->first = Py_XNewRef(history->last);
    }
    found->is_unchanged = version != ST_UNVERSIONED && version == history->version;
    if (!deep) /* the records must hold every change, also one that a snapshot saw first */
        history->version = version;
    return history->last != NULL;
}

void st_history_note_constant(st_history *history, PyObject *tuple)
{
    replace(&history->constant, Py_NewRef(tuple));
}

bool st_history_is_constant(st_history *history, PyObject *value)
{
    if (history->constant != value)
        replace(&history->constant, NULL);
    return history->constant != NULL;
}

int st_history_is_known_root(const st_history *history, PyObject *value)
{
    return refers_to(history->root, value);
}

bool st_history_note_root(st_history *history, PyObject *value)
{
    replace(&history->root, PyWeakref_NewRef(value, NULL));
    return history->root != NULL;
}

int st_history_is_users(st_history *history, PyObject *value)
{
    ST_OWNED home = ST_GET(value, __module__);
    if (!home || !PyUnicode_CheckExact(home))
        return home ? 0 : -1;
    if (home != history->home && (!history->home || PyUnicode_Compare(home, history->home) != 0)) {
        int is_users = st_truth_of(ST_CALL(st_lent.is_user_module, home));
        if (is_users < 0)
            return -1;
        replace(&history->home, Py_NewRef(home));
        history->is_users = is_users;
    }
    return history->is_users;
}

static void free_history(PyObject *object)
{
    st_history *self = (st_history *)object;
    Py_XDECREF(self->first);
    Py_XDECREF(self->last);
    Py_XDECREF(self->root);
    Py_XDECREF(self->constant);
    Py_XDECREF(self->home);
    Py_XDECREF(self->children);
    st_free_object(object);
}

static PyObject *expect_to_vary(PyObject *self, PyObject *const *given, Py_ssize_t count)
{
    st_history *holder =
        st_takes("expect_to_vary", count, 3) ? st_history_child((st_history *)self, given[0]) : NULL;
    st_history *member = holder ? st_history_child(holder, given[1]) : NULL;
    return member && st_history_has_varied(member, Py_NewRef(given[2]), true) >= 0 ? Py_NewRef(Py_None)
                                                                                   : NULL;
}

static PyMethodDef methods[] = {ST_FAST("expect_to_vary", expect_to_vary), {0}};
static PyType_Slot slots[] = {{Py_tp_dealloc, free_history}, {Py_tp_methods, methods}, {0}};
static PyType_Spec spec = {
    .name = "steptrace._core.History", .basicsize = sizeof(st_history), .slots = slots};

bool st_add_history(PyObject *module)
{
    st_history_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return st_history_type && PyModule_AddType(module, st_history_type) == 0;
}
