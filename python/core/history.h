/* What one path among the job's variables has held so far. */
#ifndef ST_CORE_HISTORY_H
#define ST_CORE_HISTORY_H

#include "python/core/core.h"

/* It keeps nothing of the job alive but numbers, strings and classes. */
typedef struct {
    PyObject_HEAD PyObject *first; /* NULL until it has been seen */
    PyObject *last;                /* a weak reference to a tensor */
    PyObject *root;                /* a weak reference to a model or scheduler that has been reported */
    PyObject *constant;            /* a tuple of numbers and strings that was last found unchanged */
    PyObject *home;                /* the __module__ of a function or class */
    PyObject *children;            /* a dict, or NULL */
    int64_t version;               /* of `last` */
    bool varied;
    bool is_users; /* whether `home` is */
} st_history;

extern PyTypeObject *st_history_type;

PyObject *st_history_new(void);

/* The parent holds the reference. */
st_history *st_history_child(st_history *parent, PyObject *key);

/* `value` is taken over, and may be NULL after a failure. */
int st_history_has_varied(st_history *history, PyObject *value, bool if_new);

/* `keys` is a tuple of `count`, or NULL for the numbers below it. */
bool st_history_forget_all_but(st_history *history, PyObject *keys, Py_ssize_t count);

/* Notes a path's tensor or array, which a `deep` look leaves to be seen once more. */
typedef struct {
    bool is_unchanged;  /* since the last time */
    bool is_long_lived; /* it is the one that was there first */
} st_sighting;
bool st_history_follow(st_history *history, PyObject *value, int64_t version, bool deep, st_sighting *found);

/* The version of a value that counts as changed each time. */
#define ST_UNVERSIONED (-1)

void st_history_note_constant(st_history *history, PyObject *tuple);

/* Any other value ends the note. */
bool st_history_is_constant(st_history *history, PyObject *value);

int st_history_is_known_root(const st_history *history, PyObject *value);
bool st_history_note_root(st_history *history, PyObject *value);

/* Whether a function or class comes from the user's own code. */
int st_history_is_users(st_history *history, PyObject *value);

#endif
