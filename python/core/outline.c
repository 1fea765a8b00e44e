/* An outline of nested containers, which is equal while their encoding is, and much quicker to get. */
#include "python/core/objects.h"
#include "python/core/words.h"

enum {
    MAX_DEPTH = 4
};

static int note_tensor(st_words *words, PyObject *tensor, PyObject *tensors)
{
    ST_OWNED history = ST_GET(tensor, grad_fn);
    int is_cpu = history ? st_truth_of(ST_GET(tensor, is_cpu)) : -1;
    ST_OWNED device = is_cpu ? NULL : ST_GET(tensor, device);
    return (is_cpu > 0 || (device && st_words_add_hash(words, device))) &&
                   st_words_add(words, history == Py_None) && st_words_add(words, (uintptr_t)tensor) &&
                   PyList_Append(tensors, tensor) == 0
               ? 1
               : -1;
}

static int note_scalar(st_words *words, PyObject *value)
{
    uint64_t word = (uintptr_t)value;
    int overflow = 0;
    if (PyFloat_CheckExact(value))
        memcpy(&word, &(double){PyFloat_AsDouble(value)}, sizeof word);
    else if (PyLong_CheckExact(value))
        word = (uint64_t)PyLong_AsLongLongAndOverflow(value, &overflow);
    return overflow ? 0 : st_words_add(words, word) ? 1 : -1;
}

static int note(st_words *words, PyObject *value, PyObject *tensors, int depth);

/* A tensor as a key stands for itself alone. */
static int note_mapping(st_words *words, PyObject *mapping, PyObject *tensors, int depth)
{
    int is_whole = st_words_add(words, (uint64_t)PyDict_Size(mapping)) ? 1 : -1;
    PyObject *key, *item;
    for (Py_ssize_t at = 0; is_whole > 0 && PyDict_Next(mapping, &at, &key, &item);) {
        ST_OWNED held = Py_NewRef(item);
        is_whole = !PyUnicode_CheckExact(key) && st_sort_of(key) == ST_TENSOR
                       ? note_scalar(words, key)
                       : note(words, key, tensors, depth + 1);
        is_whole = is_whole > 0 ? note(words, held, tensors, depth + 1) : is_whole;
    }
    return is_whole;
}

/* 0 if it holds anything but dicts, tuples, lists, numbers, strings and tensors. */
static int note(st_words *words, PyObject *value, PyObject *tensors, int depth)
{
    if (PyErr_Occurred() || !st_words_add(words, (uintptr_t)Py_TYPE(value)))
        return -1;
    if (PyUnicode_CheckExact(value))
        return st_words_add_hash(words, value) ? 1 : -1;
    if (st_is_number(value))
        return note_scalar(words, value);
    if (depth > MAX_DEPTH)
        return 0;
    if (PyDict_Check(value))
        return note_mapping(words, value, tensors, depth);
    if (!PyTuple_CheckExact(value) && !PyList_CheckExact(value))
        return st_sort_of(value) == ST_TENSOR ? note_tensor(words, value, tensors)
               : PyErr_Occurred()             ? -1
                                              : 0;
    ST_OWNED items = PySequence_Tuple(value);
    int is_whole = items && st_words_add(words, (uint64_t)PyTuple_Size(items)) ? 1 : -1;
    for (Py_ssize_t i = 0; is_whole > 0 && i < PyTuple_Size(items); i++)
        is_whole = note(words, PyTuple_GetItem(items, i), tensors, depth + 1);
    return is_whole;
}

static PyObject *outline(PyObject *module, PyObject *value)
{
    (void)module;
    st_words words = {0};
    ST_OWNED tensors = PyList_New(0);
    int is_whole = tensors ? note(&words, value, tensors, 0) : -1;
    ST_OWNED bytes = st_words_finish(&words, is_whole >= 0);
    return bytes ? PyTuple_Pack(2, is_whole ? bytes : Py_None, tensors) : NULL;
}

static PyMethodDef functions[] = {{"outline", outline, METH_O, NULL}, {0}};

bool st_add_outline(PyObject *module)
{
    return PyModule_AddFunctions(module, functions) == 0;
}
