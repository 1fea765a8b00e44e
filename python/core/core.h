/* steptrace._core: the adapter's loops that run in every step. python/steptrace/_core.pyi describes it.
 *
 * It uses CPython's stable ABI alone, so one file serves every version from 3.11. Unless a comment says
 * otherwise, a function that fails returns NULL, false or -1, with an exception set. */
#ifndef ST_CORE_H
#define ST_CORE_H

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static inline void st_release(PyObject **reference)
{
    Py_XDECREF(*reference);
}

/* A reference that is given up at the end of its block. */
#define ST_OWNED __attribute__((cleanup(st_release), unused)) PyObject *

/* The attributes that are looked up. */
/* clang-format off */
#define ST_NAMES(X) \
    X(__closure__) X(__code__) X(__dict__) X(__module__) X(__name__) X(__setitem__) X(_bit_generator) \
    X(_buffers) X(_indices) X(_modules) X(_parameters) X(_values) X(_version) X(active) X(cell_contents) \
    X(co_cellvars) X(co_filename) X(co_flags) X(co_freevars) X(co_qualname) X(co_varnames) X(data_ptr) \
    X(device) X(dtype) X(f_back) X(f_globals) X(f_locals) X(gauss_next) X(get_device) X(get_state) X(grad_fn) \
    X(is_coalesced) X(is_cpu) X(is_inference) X(is_meta) X(is_nested) X(is_on_host) X(is_reachable) \
    X(is_sparse) X(item) X(items) X(layout) X(name) X(nbytes) X(number) X(param_groups) X(params) \
    X(requires_grad) X(shape) X(storage_offset) X(stream) X(stride) X(training) X(untyped_storage)

/* What the Python modules hand in through lend(), as they are imported. Until then each is None. */
#define ST_LOANS(X) \
    X(Bunch) X(FrameType) X(Generator) X(Holder) X(Memory) X(Parameter) X(Random) X(Tensor) X(UserDict) \
    X(Value) X(bodies) X(describe_dtype) X(describe_error) X(device) X(first_parameter) X(has_slots) \
    X(in_flight) X(is_in_flight) X(is_user_file) X(is_user_module) X(local_part) X(members) X(memory_of) \
    X(module_internals) X(on_use) X(quote) X(recipe) X(sequences) X(site_at) X(sort_of) X(sorts) X(state_of) \
    X(storages) X(strided)
/* clang-format on */

#define ST_FIELD(name) PyObject *name;
extern struct st_names {
    ST_NAMES(ST_FIELD)
} st_names;
extern struct st_loans {
    ST_LOANS(ST_FIELD)
} st_lent;

#define ST_GET(object, attribute) PyObject_GetAttr(object, st_names.attribute)
#define ST_ASK(object, method) PyObject_CallMethodObjArgs(object, st_names.method, NULL)
#define ST_CALL(function, ...) PyObject_CallFunctionObjArgs(function, __VA_ARGS__, NULL)
#define ST_IS(object, lent_type) ((PyObject *)Py_TYPE(object) == st_lent.lent_type)

/* These take over a reference, which may be NULL after a failure. */
int st_truth_of(PyObject *result);
bool st_integer_of(PyObject *result, int64_t *number);
bool st_append_new(PyObject *list, PyObject *item);

/* A named tuple of `count` fields, which it takes over in the same way. */
PyObject *st_named_tuple(PyObject *type, int count, PyObject **fields);
PyObject *st_make_value(PyObject *name, PyObject *role, PyObject *content, long flags);

bool st_takes(const char *function, Py_ssize_t given, Py_ssize_t count);
bool st_has_fields(PyObject *tuple, Py_ssize_t count);

/* Ends the tp_dealloc of a type of ours. */
void st_free_object(PyObject *self);

/* A torch.Tensor or Parameter, whose attributes run none of the job's code. */
static inline bool st_is_plain_tensor(PyObject *value)
{
    return ST_IS(value, Tensor) || ST_IS(value, Parameter);
}

/* Each file adds its part of the module. */
bool st_add_library(PyObject *module);
bool st_add_outline(PyObject *module);
bool st_add_entry(PyObject *module);
bool st_add_encoder(PyObject *module);
bool st_add_history(PyObject *module);
bool st_add_objects(PyObject *module);
bool st_add_frames(PyObject *module);
bool st_add_generators(PyObject *module);
bool st_add_modules(PyObject *module);

#define ST_FAST(name, function) \
    { \
        name, (PyCFunction)(void (*)(void))(function), METH_FASTCALL, NULL \
    }

#endif
