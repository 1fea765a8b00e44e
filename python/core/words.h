/* Numbers that stand for a structure, so that a change in it shows without anything being kept alive. */
#ifndef ST_CORE_WORDS_H
#define ST_CORE_WORDS_H

#include "python/core/core.h"

#include "base/array.h"

typedef ST_ARRAY(uint64_t) st_words;

static inline bool st_words_add(st_words *words, uint64_t word)
{
    if (words->count == words->capacity && !ST_RESERVE(*words, 120))
        return PyErr_NoMemory();
    words->items[words->count++] = word;
    return true;
}

/* A string's hash has 64 bits, and is kept with it. */
static inline bool st_words_add_hash(st_words *words, PyObject *value)
{
    Py_hash_t hash = PyObject_Hash(value);
    return hash != -1 && st_words_add(words, (uint64_t)hash);
}

/* Frees them, and gives them as bytes if they are wanted. */
static inline PyObject *st_words_finish(st_words *words, bool is_wanted)
{
    Py_ssize_t size = (Py_ssize_t)(words->count * sizeof *words->items);
    PyObject *bytes = is_wanted ? PyBytes_FromStringAndSize((const char *)words->items, size) : NULL;
    free(words->items);
    return bytes;
}

#endif
