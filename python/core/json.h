/* JSON as Python's json module writes it, without spaces. Baselines hold digests of this text. */
#ifndef ST_CORE_JSON_H
#define ST_CORE_JSON_H

#include "python/core/core.h"

#include "base/array.h"

/* Setting text.count back takes back what was written since. */
typedef struct {
    ST_ARRAY(char) text;
    bool is_spoilt; /* an integer was too long to print */
} st_json;

bool st_json_put(st_json *json, const char *text);

/* A string, None, a bool, an int or a float. */
bool st_json_scalar(st_json *json, PyObject *value);

/* The same for a value that it takes over, which may be NULL after a failure. */
bool st_json_new_scalar(st_json *json, PyObject *value);

/* Makes what was written since `value` a member of the object that began, or now begins, at `start`. Most
 * members turn out to be SAME, so their names are not written first. */
bool st_json_label(st_json *json, size_t start, size_t value, PyObject *name);

/* A number's node. JSON's NaN has no sign or payload, and both reach the results. */
bool st_json_number(st_json *json, PyObject *value);

#endif
