#include "python/core/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

bool st_json_put(st_json *json, const char *text)
{
    size_t size = text ? strlen(text) : 0;
    if (!text || !(ST_RESERVE(json->text, size) || PyErr_NoMemory()))
        return false;
    memcpy(json->text.items + json->text.count, text, size); /* NOLINT(bugprone-not-null-terminated-result) */
    json->text.count += size;
    return true;
}

static const char *word_for(PyObject *value)
{
    if (value == Py_None || PyBool_Check(value))
        return value == Py_None ? "null" : value == Py_True ? "true" : "false";
    double number = PyFloat_Check(value) ? PyFloat_AsDouble(value) : 0;
    return isfinite(number) ? NULL : isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
}

/* Printing a number lets the job's signal handlers run. Their exceptions have a traceback, and must go on. */
static bool is_past_digit_limit(void)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    bool is_past = type == PyExc_ValueError && !traceback;
    PyErr_Restore(type, error, traceback);
    return is_past;
}

bool st_json_scalar(st_json *json, PyObject *value)
{
    const char *word = word_for(value);
    if (word)
        return st_json_put(json, word);
    ST_OWNED text = PyUnicode_Check(value) ? ST_CALL(st_lent.quote, value) : PyObject_Repr(value);
    if (!text && is_past_digit_limit()) {
        PyErr_Clear();
        return json->is_spoilt = true;
    }
    return text && st_json_put(json, PyUnicode_AsUTF8AndSize(text, NULL));
}

bool st_json_new_scalar(st_json *json, PyObject *value)
{
    ST_OWNED held = value;
    return held && st_json_scalar(json, held);
}

bool st_json_label(st_json *json, size_t start, size_t value, PyObject *name)
{
    size_t end = json->text.count;
    if (!st_json_put(json, value == start ? "{" : ",") || !st_json_scalar(json, name) ||
        !st_json_put(json, ":"))
        return false;
    size_t size = json->text.count - end;
    if (!ST_RESERVE(json->text, size))
        return PyErr_NoMemory();
    char *text = json->text.items;
    memmove(text + value + size, text + value, end + size - value);
    memcpy(text + value, text + end + size, size);
    return true;
}

bool st_json_number(st_json *json, PyObject *value)
{
    double number = PyFloat_Check(value) ? PyFloat_AsDouble(value) : 0;
    if (!isnan(number))
        return st_json_scalar(json, value);
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    char node[32];
    snprintf(node, sizeof node, "[\"nan\",\"%016" PRIx64 "\"]", __builtin_bswap64(bits));
    return st_json_put(json, node);
}
