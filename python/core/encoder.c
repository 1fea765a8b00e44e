/* Numbers, containers and objects. */
#include "python/core/encoder.h"

#include "python/core/objects.h"

enum {
    MAX_DEPTH = 8,
    MAX_ITEMS = 64,
    MAX_NUMBERS = 1 << 20
};

PyObject *st_place_path(st_place *place)
{
    PyObject *outer = place->path ? NULL : st_place_path(place->outer);
    if (outer)
        place->path = PyUnicode_FromFormat(place->is_item ? "%U[%R]" : "%U.%S", outer, place->key);
    return place->path;
}

bool st_place_enter(st_place *inner, st_place *outer, PyObject *key, bool is_item)
{
    *inner = (st_place){outer, key, is_item, .keep = outer->keep, .depth = outer->depth + 1};
    if (outer->history)
        inner->history = (st_history *)Py_XNewRef((PyObject *)st_history_child(outer->history, key));
    return inner->history || !outer->history;
}

void st_place_leave(st_place *place)
{
    Py_XDECREF(place->path);
    Py_XDECREF((PyObject *)place->history);
}

static bool put(st_encoder *encoder, const char *text)
{
    return st_json_put(&encoder->json, text);
}

bool st_encode_fill_in(st_encoder *encoder, st_node node)
{
    return node == ST_WRITTEN || (node == ST_SAME && put(encoder, "[\"same\"]"));
}

static st_node take_back(st_encoder *encoder, size_t start)
{
    encoder->json.text.count = start;
    return ST_SAME;
}

static st_node encode_child(st_encoder *encoder, PyObject *value, st_place *outer, PyObject *key,
                            bool is_item)
{
    st_place place;
    st_node node =
        st_place_enter(&place, outer, key, is_item) ? st_encode(encoder, value, &place) : ST_FAILED;
    st_place_leave(&place);
    return node;
}

/* Only a place that keeps changes asks its history. */
static int is_kept(st_encoder *encoder, PyObject *value, st_place *place)
{
    return place->keep ? 1 : st_history_has_varied(place->history, Py_NewRef(value), encoder->late);
}

/* `outline` is taken over. */
static int has_other_outline(st_encoder *encoder, st_place *place, PyObject *outline)
{
    ST_OWNED held = outline;
    return !held            ? -1
           : place->history ? st_history_has_varied(place->history, Py_NewRef(held), encoder->late)
                            : 0;
}

bool st_encode_members(st_encoder *encoder, PyObject *members, st_place *place, size_t start)
{
    PyObject *key, *member;
    for (Py_ssize_t at = 0; PyDict_Next(members, &at, &key, &member);) {
        ST_OWNED value = Py_NewRef(member);
        ST_OWNED held = Py_NewRef(key);
        /* A str's subclass, such as an enumeration, may print as another text than it equals. */
        ST_OWNED name = PyUnicode_Check(key) ? PyUnicode_FromObject(key) : PyObject_Str(key);
        if (place->depth == 0)
            encoder->budget = encoder->is_state ? 1 << 30 : encoder->deep ? 200000 : 5000;
        size_t before = encoder->json.text.count;
        st_node node = name ? encode_child(encoder, value, place, name, false) : ST_FAILED;
        if (node == ST_FAILED || (node == ST_WRITTEN && !st_json_label(&encoder->json, start, before, name)))
            return false;
    }
    return true;
}

static st_node encode_members_of(st_encoder *encoder, PyObject *value, st_sort sort, st_place *place)
{
    size_t start = encoder->json.text.count;
    ST_OWNED members = st_members_of(value, sort);
    if (!members || !st_encode_members(encoder, members, place, start))
        return ST_FAILED;
    return encoder->json.text.count == start ? ST_SAME : st_written(put(encoder, "}"));
}

static int is_entered(st_encoder *encoder, PyObject *value, st_sort sort, st_place *place, bool in_batch)
{
    if (sort == ST_FUNCTION || sort == ST_CLASS)
        return place->keep == ST_KEEP_CHANGES ? st_history_is_users(place->history, value) : 0;
    if (sort == ST_FOREIGN)
        return in_batch;
    return (in_batch || place->keep != ST_KEEP_ALL) && (encoder->deep || sort != ST_DATASET);
}

/* A module with parameters, or a scheduler, has holders of its own. */
static int is_root(PyObject *value, st_sort sort)
{
    ST_OWNED parameter = sort == ST_MODULE ? ST_CALL(st_lent.first_parameter, value) : NULL;
    return sort != ST_MODULE ? sort == ST_SCHEDULER : parameter ? parameter != Py_None : -1;
}

static st_node encode_object(st_encoder *encoder, PyObject *value, st_sort sort, st_place *place)
{
    int answer = is_root(value, sort);
    if (answer)
        return answer > 0 && PyList_Append(encoder->roots, value) == 0 &&
                       (!place->history || st_history_note_root(place->history, value))
                   ? ST_SAME
                   : ST_FAILED;
    bool in_batch = place->keep == ST_KEEP_ALL && !encoder->is_state;
    if ((answer = is_entered(encoder, value, sort, place, in_batch)) <= 0) {
        encoder->budget++;
        return st_same_unless_failed(answer);
    }
    if ((answer = in_batch ? PyObject_IsInstance(value, st_lent.UserDict) : 1) < 0)
        return ST_FAILED;
    if (!answer) { /* its strings may be settings rather than data */
        place->keep = ST_KEEP_NUMBERS;
        if (!(place->history = (st_history *)st_history_new()))
            return ST_FAILED;
    } else if ((answer = has_other_outline(encoder, place, Py_NewRef((PyObject *)Py_TYPE(value))))) {
        if (answer < 0)
            return ST_FAILED;
        place->keep = ST_KEEP_NUMBERS;
    }
    return encode_members_of(encoder, value, sort, place);
}

static bool is_too_long(st_encoder *encoder, Py_ssize_t length, st_place *place)
{
    return length > (place->keep == ST_KEEP_ALL ? MAX_NUMBERS : encoder->deep ? 2048 : MAX_ITEMS);
}

static bool open_node(st_encoder *encoder, PyObject *tag)
{
    return put(encoder, "[") && (tag ? st_json_scalar(&encoder->json, tag) : put(encoder, "\"dict\"")) &&
           put(encoder, ",[");
}

/* A sequence has a `tag`, and a mapping has `keys`. `outline` tells what else than an item has changed. */
static st_node encode_items(st_encoder *encoder, PyObject *items, st_place *place, PyObject *tag,
                            PyObject *keys, PyObject *outline)
{
    size_t start = encoder->json.text.count;
    int varied = has_other_outline(encoder, place, outline);
    if (varied < 0 || !open_node(encoder, tag))
        return ST_FAILED;
    if (varied && !place->keep)
        place->keep = ST_KEEP_NUMBERS;
    bool is_written = place->keep;
    for (Py_ssize_t i = 0; i < PyTuple_Size(items); i++) {
        ST_OWNED key = keys ? Py_NewRef(PyTuple_GetItem(keys, i)) : PyLong_FromSsize_t(i);
        if (!key || (i && !put(encoder, ",")) ||
            (keys && !(put(encoder, "[") && st_json_scalar(&encoder->json, key) && put(encoder, ","))))
            return ST_FAILED;
        st_node node = encode_child(encoder, PyTuple_GetItem(items, i), place, key, true);
        if (!st_encode_fill_in(encoder, node) || (keys && !put(encoder, "]")))
            return ST_FAILED;
        is_written |= node == ST_WRITTEN;
    }
    if (place->history && !st_history_forget_all_but(place->history, keys, PyTuple_Size(items)))
        return ST_FAILED;
    return is_written ? st_written(put(encoder, "]]")) : take_back(encoder, start);
}

static st_node encode_numbers(st_encoder *encoder, PyObject *items, st_place *place, PyObject *tag)
{
    int answer =
        place->keep ? 1 : has_other_outline(encoder, place, Py_BuildValue("On", tag, PyObject_Hash(items)));
    if (answer <= 0)
        return st_same_unless_failed(answer);
    bool succeeded = open_node(encoder, tag);
    for (Py_ssize_t i = 0; succeeded && i < PyTuple_Size(items); i++)
        succeeded = (!i || put(encoder, ",")) && st_json_number(&encoder->json, PyTuple_GetItem(items, i));
    return st_written(succeeded && put(encoder, "]]"));
}

static bool holds_only_numbers(PyObject *items, bool or_strings)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(items); i++) {
        PyObject *item = PyTuple_GetItem(items, i);
        if (!st_is_number(item) && !(or_strings && PyUnicode_CheckExact(item)))
            return false;
    }
    return true;
}

/* It is read as its base class would, since a subclass's own methods may have effects, such as a shuffle. */
static st_node encode_sequence(st_encoder *encoder, PyObject *value, st_place *place)
{
    PyObject *tag = NULL, *base = NULL;
    for (Py_ssize_t at = 0; PyDict_Next(st_lent.sequences, &at, &tag, &base);)
        if (PyObject_TypeCheck(value, (PyTypeObject *)base))
            break;
    Py_ssize_t length = ((lenfunc)PyType_GetSlot((PyTypeObject *)base, Py_sq_length))(value);
    if (length > MAX_NUMBERS || (!encoder->deep && is_too_long(encoder, length, place))) {
        if (place->history && place->history->first)
            place->history->varied = true;
        return ST_SAME;
    }
    ST_OWNED iterator = ((getiterfunc)PyType_GetSlot((PyTypeObject *)base, Py_tp_iter))(value);
    ST_OWNED items = iterator ? PySequence_Tuple(iterator) : NULL;
    if (!items)
        return ST_FAILED;
    if (holds_only_numbers(items, false))
        return encode_numbers(encoder, items, place, tag);
    if (is_too_long(encoder, length, place) || base == (PyObject *)&PySet_Type)
        return ST_SAME;
    return encode_items(encoder, items, place, tag, NULL, Py_BuildValue("On", tag, PyTuple_Size(items)));
}

static st_node encode_mapping(st_encoder *encoder, PyObject *value, st_place *place)
{
    if (is_too_long(encoder, PyDict_Size(value), place))
        return ST_SAME;
    ST_OWNED pairs = PyDict_Items(value); /* at one moment, whatever other threads do */
    Py_ssize_t count = pairs ? PyList_Size(pairs) : 0;
    ST_OWNED keys = pairs ? PyTuple_New(count) : NULL;
    ST_OWNED items = keys ? PyTuple_New(count) : NULL;
    if (!items)
        return ST_FAILED;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyTuple_SetItem(keys, i, Py_NewRef(PyTuple_GetItem(PyList_GetItem(pairs, i), 0)));
        PyTuple_SetItem(items, i, Py_NewRef(PyTuple_GetItem(PyList_GetItem(pairs, i), 1)));
    }
    return holds_only_numbers(keys, true) ? encode_items(encoder, items, place, NULL, keys, Py_NewRef(keys))
                                          : ST_SAME;
}

static st_node encode_numpy_number(st_encoder *encoder, PyObject *value, st_place *place)
{
    int answer = is_kept(encoder, value, place);
    if (answer <= 0)
        return st_same_unless_failed(answer);
    ST_OWNED dtype = ST_GET(value, dtype);
    ST_OWNED number = dtype ? ST_ASK(value, item) : NULL;
    return st_written(number && put(encoder, "[\"number\",") &&
                      st_json_new_scalar(&encoder->json, ST_GET(dtype, name)) && put(encoder, ",") &&
                      st_json_number(&encoder->json, number) && put(encoder, "]"));
}

static st_node encode_generator(st_encoder *encoder, PyObject *value, st_place *place)
{
    PyObject *path = st_place_path(place);
    return st_written(
        path && PyDict_SetItem(encoder->generators, path, value) == 0 && put(encoder, "[\"generator\",") &&
        st_json_new_scalar(&encoder->json, ST_CALL(st_lent.recipe, value)) && put(encoder, "]"));
}

/* What can change in place is written under its first path alone. Equal tuples are often one object. */
static int is_first_visit(st_encoder *encoder, PyObject *value, st_place *place)
{
    if (place->keep == ST_KEEP_ALL || PyTuple_CheckExact(value))
        return 1;
    ST_OWNED address = PyLong_FromVoidPtr(value);
    int is_known = address ? PyDict_Contains(encoder->visited, address) : -1;
    return is_known < 0 ? -1 : is_known ? 0 : PyDict_SetItem(encoder->visited, address, value) == 0 ? 1 : -1;
}

/* Most of a script's globals are such functions. */
static int is_bare_function(PyObject *value)
{
    ST_OWNED cells = ST_GET(value, __closure__);
    int has_more = cells == Py_None ? st_truth_of(PyObject_GenericGetDict(value, NULL)) : cells ? 1 : -1;
    return has_more < 0 ? -1 : !has_more;
}

static bool is_flat_tuple(PyObject *value)
{
    return PyTuple_CheckExact(value) && PyTuple_Size(value) <= MAX_ITEMS && holds_only_numbers(value, true);
}

/* Tables of these are common, and must leave the budget to what can change. */
static st_node encode_flat_tuple(st_encoder *encoder, PyObject *value, st_place *place)
{
    st_node node = encode_sequence(encoder, value, place);
    if (!place->keep && node == ST_SAME)
        st_history_note_constant(place->history, value);
    return node;
}

st_node st_encode(st_encoder *encoder, PyObject *value, st_place *place)
{
    if (place->history && st_history_is_constant(place->history, value) && !place->keep)
        return ST_SAME;
    st_sort sort = st_sort_of(value);
    int answer = 0;
    if (sort == ST_UNSORTED)
        return ST_FAILED;
    if (sort == ST_NUMBER) {
        answer = is_kept(encoder, value, place);
        return answer > 0 ? st_written(st_json_number(&encoder->json, value)) : st_same_unless_failed(answer);
    }
    if (sort == ST_STRING) {
        answer = place->history ? st_history_has_varied(place->history, Py_NewRef(value), false) : 1;
        return answer > 0 ? st_written(st_json_scalar(&encoder->json, value)) : st_same_unless_failed(answer);
    }
    if (sort == ST_FUNCTION && (answer = is_bare_function(value))) /* a string may yet take its place */
        return st_same_unless_failed(
            answer < 0 ? answer : has_other_outline(encoder, place, Py_NewRef((PyObject *)Py_TYPE(value))));
    if (sort == ST_FOREIGN && place->keep != ST_KEEP_ALL)
        return ST_SAME;
    if (place->depth <= MAX_DEPTH && is_flat_tuple(value))
        return encode_flat_tuple(encoder, value, place);
    if (place->history && (sort == ST_MODULE || sort == ST_SCHEDULER) &&
        (answer = st_history_is_known_root(place->history, value)))
        return st_same_unless_failed(answer);
    if (sort == ST_OPAQUE || place->depth > MAX_DEPTH || --encoder->budget < 0) {
        if (place->history)
            place->history->varied = true;
        return ST_SAME;
    }
    if (sort == ST_TENSOR || sort == ST_ARRAY)
        return st_encode_tensor(encoder, value, place, sort == ST_TENSOR);
    if (sort == ST_NUMPY_NUMBER)
        return encode_numpy_number(encoder, value, place);
    if ((answer = is_first_visit(encoder, value, place)) <= 0)
        return st_same_unless_failed(answer);
    return sort == ST_SEQUENCE    ? encode_sequence(encoder, value, place)
           : sort == ST_MAPPING   ? encode_mapping(encoder, value, place)
           : sort == ST_GENERATOR ? encode_generator(encoder, value, place)
                                  : encode_object(encoder, value, sort, place);
}
