/* Reading all of a job's modules, and its optimizers' parameters, without naming them. */
#include "python/core/objects.h"
#include "python/core/words.h"

typedef struct {
    st_words shape;    /* what the modules' names depend on */
    st_words identity; /* and the tensors' */
    PyObject *tensors;
} survey;

static bool note_object(st_words *list, PyObject *value)
{
    return st_words_add(list, (uintptr_t)value) && st_words_add(list, (uintptr_t)Py_TYPE(value));
}

static bool add_tensor(survey *found, PyObject *tensor)
{
    return note_object(&found->identity, tensor) && PyList_Append(found->tensors, tensor) == 0;
}

/* Straight from its __dict__ where it is there, as it is in all but scripted modules and wrappers. */
static PyObject *attribute_of(PyObject *module, PyObject *name)
{
    ST_OWNED own = PyObject_GenericGetDict(module, NULL);
    PyObject *found = own ? PyDict_GetItemWithError(own, name) : NULL;
    return found ? Py_NewRef(found) : PyErr_Occurred() ? NULL : PyObject_GetAttr(module, name);
}

static PyObject *table_of(PyObject *module, PyObject *name)
{
    ST_OWNED table = attribute_of(module, name);
    if (!table || PyDict_CheckExact(table))
        return Py_XNewRef(table);
    ST_OWNED items = ST_ASK(table, items);
    return items ? ST_CALL((PyObject *)&PyDict_Type, items) : NULL;
}

static bool read_tables(survey *found, PyObject *modules, PyObject *name)
{
    for (Py_ssize_t i = 0; i < PyList_Size(modules); i++) {
        ST_OWNED table = table_of(PyList_GetItem(modules, i), name);
        if (!table || !st_words_add(&found->shape, (uintptr_t)PyDict_Size(table)))
            return false;
        PyObject *key, *value;
        for (Py_ssize_t at = 0; PyDict_Next(table, &at, &key, &value);)
            if (!st_words_add_hash(&found->shape, key) ||
                !(name == st_names._modules ? note_object(&found->shape, value) : add_tensor(found, value)))
                return false;
    }
    return true;
}

static bool read_optimizer(survey *found, PyObject *optimizer)
{
    ST_OWNED listed = ST_GET(optimizer, param_groups);
    ST_OWNED groups = listed ? PySequence_Tuple(listed) : NULL;
    for (Py_ssize_t i = 0; groups && i < PyTuple_Size(groups); i++) {
        ST_OWNED held = PyObject_GetItem(PyTuple_GetItem(groups, i), st_names.params);
        ST_OWNED tensors = held ? PySequence_Tuple(held) : NULL;
        if (!tensors)
            return false;
        for (Py_ssize_t j = 0; j < PyTuple_Size(tensors); j++)
            if (!add_tensor(found, PyTuple_GetItem(tensors, j)))
                return false;
    }
    return groups != NULL;
}

/* `named` holds pairs of a name and a model or an optimizer. */
static bool read_roots(survey *found, PyObject *named, bool are_models)
{
    st_words *list = are_models ? &found->shape : &found->identity;
    for (Py_ssize_t i = 0; i < PyList_Size(named); i++) {
        ST_OWNED pair = Py_NewRef(PyList_GetItem(named, i));
        if (!st_has_fields(pair, 2) || !st_words_add_hash(list, PyTuple_GetItem(pair, 0)) ||
            !note_object(list, PyTuple_GetItem(pair, 1)) ||
            !(are_models || read_optimizer(found, PyTuple_GetItem(pair, 1))))
            return false;
    }
    return true;
}

static PyObject *take_survey(PyObject *self, PyObject *arguments)
{
    (void)self;
    PyObject *references, *models, *optimizers;
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyList_Type, &references, &PyList_Type, &models, &PyList_Type,
                          &optimizers))
        return NULL;
    ST_OWNED modules = PyList_New(0);
    ST_OWNED tensors = modules ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; tensors && i < PyList_Size(references); i++) {
        ST_OWNED module = PyObject_CallNoArgs(PyList_GetItem(references, i));
        if (!module || module == Py_None || PyList_Append(modules, module) != 0)
            return module == Py_None ? Py_NewRef(Py_None) : NULL;
    }
    survey found = {.tensors = tensors};
    bool succeeded = tensors && read_roots(&found, models, true) &&
                     read_tables(&found, modules, st_names._modules) &&
                     read_tables(&found, modules, st_names._parameters) &&
                     read_tables(&found, modules, st_names._buffers) && read_roots(&found, optimizers, false);
    ST_OWNED shape = st_words_finish(&found.shape, succeeded);
    ST_OWNED identity = st_words_finish(&found.identity, shape != NULL);
    return identity ? PyTuple_Pack(4, shape, identity, modules, tensors) : NULL;
}

/* The names of those that are not in training mode, or that need no gradient. */
static PyObject *switched_off(PyObject *self, PyObject *arguments)
{
    (void)self;
    PyObject *names, *values;
    int are_modules;
    if (!PyArg_ParseTuple(arguments, "O!O!p", &PyList_Type, &names, &PyList_Type, &values, &are_modules))
        return NULL;
    ST_OWNED found = PyList_New(0);
    for (Py_ssize_t i = 0; found && i < PyList_Size(values) && i < PyList_Size(names); i++) {
        PyObject *value = PyList_GetItem(values, i);
        int is_on =
            st_truth_of(are_modules ? attribute_of(value, st_names.training) : ST_GET(value, requires_grad));
        if (is_on < 0 || (!is_on && PyList_Append(found, PyList_GetItem(names, i)) != 0))
            return NULL;
    }
    return found ? PyList_AsTuple(found) : NULL;
}

static bool add_own_objects(PyObject *found, Py_ssize_t place, PyObject *module)
{
    ST_OWNED live = PyObject_GenericGetDict(module, NULL);
    PyObject *key, *value;
    for (Py_ssize_t at = 0; live && PyDict_Next(live, &at, &key, &value);) {
        int is_passed = PySet_Contains(st_lent.module_internals, key);
        if (!is_passed)
            is_passed = st_is_number(value) || PyUnicode_CheckExact(value) || PyTuple_CheckExact(value);
        if (is_passed < 0 || (!is_passed && !st_append_new(found, Py_BuildValue("nOO", place, key, value))))
            return false;
    }
    return live != NULL;
}

static PyObject *own_objects(PyObject *self, PyObject *given)
{
    (void)self;
    ST_OWNED modules = PySequence_Tuple(given);
    ST_OWNED found = modules ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; found && i < PyTuple_Size(modules); i++)
        if (!add_own_objects(found, i, PyTuple_GetItem(modules, i)))
            return NULL;
    return Py_XNewRef(found);
}

static PyObject *alive(PyObject *self, PyObject *references)
{
    (void)self;
    ST_OWNED found = PyList_New(0);
    PyObject *name, *reference;
    for (Py_ssize_t at = 0; found && PyDict_Next(references, &at, &name, &reference);) {
        ST_OWNED held = Py_NewRef(name);
        ST_OWNED value = PyObject_CallNoArgs(reference);
        if (!value || (value != Py_None && !st_append_new(found, PyTuple_Pack(2, held, value))))
            return NULL;
    }
    return Py_XNewRef(found);
}

static PyMethodDef functions[] = {
    {"survey", take_survey, METH_VARARGS, NULL},
    {"switched_off", switched_off, METH_VARARGS, NULL},
    {"own_objects", own_objects, METH_O, NULL},
    {"alive", alive, METH_O, NULL},
    {0},
};

bool st_add_modules(PyObject *module)
{
    return PyModule_AddFunctions(module, functions) == 0;
}
