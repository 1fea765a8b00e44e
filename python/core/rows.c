#include "python/core/rows.h"

static bool is_allocated(bool allocated)
{
    if (!allocated)
        PyErr_NoMemory();
    return allocated;
}

static bool keep(st_rows *rows, PyObject *owner)
{
    return is_allocated(ST_PUSH(rows->owners, owner)) && Py_NewRef(owner);
}

const char *st_rows_text(st_rows *rows, PyObject *text, Py_ssize_t *size)
{
    bool is_bytes = PyBytes_CheckExact(text);
    const char *found = is_bytes ? PyBytes_AsString(text) : PyUnicode_AsUTF8AndSize(text, size);
    if (is_bytes && size)
        *size = PyBytes_Size(text);
    if (found || !PyErr_ExceptionMatches(PyExc_UnicodeEncodeError))
        return found && keep(rows, text) ? found : NULL;
    PyErr_Clear(); /* a file's name that is not UTF-8 has surrogates */
    ST_OWNED escaped = PyUnicode_AsEncodedString(text, NULL, "backslashreplace");
    return escaped ? st_rows_text(rows, escaped, size) : NULL;
}

static bool add_numbers(st_rows *rows, PyObject *tuple)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0 || !is_allocated(ST_RESERVE(rows->layouts, (size_t)count)))
        return false;
    for (Py_ssize_t i = 0; i < count; i++)
        rows->layouts.items[rows->layouts.count++] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    return !PyErr_Occurred();
}

/* Its layout is what has been added since `row.layout`. */
static bool finish(st_rows *rows, st_row row)
{
    row.view.size = sizeof row.view;
    row.view.dimensions = (uint32_t)((rows->layouts.count - row.layout) / 2);
    return is_allocated(ST_PUSH(rows->waiting, row));
}

bool st_rows_add_bytes(st_rows *rows, st_row row, PyObject *content)
{
    Py_ssize_t size;
    row.view.data = (void *)st_rows_text(rows, content, &size);
    row.view.item_size = 1;
    row.dtype = PyBytes_Check(content) ? "state" : "text";
    row.layout = rows->layouts.count;
    return row.view.data && is_allocated(ST_PUSH(rows->layouts, size) && ST_PUSH(rows->layouts, 1)) &&
           finish(rows, row);
}

bool st_rows_add_memory(st_rows *rows, st_row row, PyObject *memory, PyObject *left_out)
{
    if (!st_has_fields(memory, ST_MEMORY_FIELDS))
        return false;
    int is_left_out = left_out ? PySequence_Contains(left_out, PyTuple_GetItem(memory, ST_STORAGE)) : 0;
    if (is_left_out)
        return is_left_out > 0;
    ST_OWNED layout = PySequence_Tuple(PyTuple_GetItem(memory, ST_LAYOUT));
    row.layout = rows->layouts.count;
    if (!layout || !add_numbers(rows, layout))
        return false;
    row.dtype = st_rows_text(rows, PyTuple_GetItem(memory, ST_DTYPE), NULL);
    row.view.item_size = (uint32_t)PyLong_AsLong(PyTuple_GetItem(memory, ST_ITEM_SIZE));
    row.view.data = PyLong_AsVoidPtr(PyTuple_GetItem(memory, ST_ADDRESS));
    row.view.storage = PyLong_AsUnsignedLongLong(PyTuple_GetItem(memory, ST_STORAGE));
    row.view.offset = PyLong_AsLongLong(PyTuple_GetItem(memory, ST_OFFSET));
    row.view.flags |= (uint32_t)PyLong_AsLong(PyTuple_GetItem(memory, ST_FLAGS));
    return !PyErr_Occurred() && keep(rows, PyTuple_GetItem(memory, ST_OWNER)) && finish(rows, row);
}

/* Dtypes, and describe_dtype's results, last for good. */
static bool read_dtype(st_row *row, PyObject *tensor)
{
    static struct {
        PyObject *dtype;
        const char *name;
        uint32_t size;
    } last;
    ST_OWNED dtype = ST_GET(tensor, dtype);
    if (dtype && dtype != last.dtype) {
        ST_OWNED described = ST_CALL(st_lent.describe_dtype, dtype);
        last.dtype = described && PyArg_ParseTuple(described, "yI", &last.name, &last.size) ? dtype : NULL;
    }
    row->dtype = last.name;
    row->view.item_size = last.size;
    return dtype && last.dtype;
}

static int ask_device(PyObject *question, PyObject *tensor)
{
    return st_truth_of(PyObject_CallMethodObjArgs(st_lent.device, question, tensor, NULL));
}

/* Whether the library can read it where it is. */
static int read_place(st_rows *rows, st_row *row, PyObject *tensor)
{
    int is_on_host = ask_device(st_names.is_on_host, tensor);
    int64_t device;
    if (is_on_host)
        return is_on_host;
    if (!st_integer_of(ST_ASK(tensor, get_device), &device))
        return -1;
    int is_reachable =
        device >= 0 && device + 1 == rows->reached ? 1 : ask_device(st_names.is_reachable, tensor);
    if (is_reachable > 0)
        rows->reached = device + 1;
    row->view.flags |= STEPTRACE_ON_DEVICE;
    return is_reachable;
}

/* Whether it is left out. */
static int read_storage(st_row *row, PyObject *tensor, PyObject *left_out)
{
    int is_numbered = st_truth_of(ST_GET(st_lent.storages, active));
    if (is_numbered <= 0)
        return is_numbered;
    ST_OWNED storage = ST_ASK(tensor, untyped_storage);
    ST_OWNED number =
        storage ? PyObject_CallMethodObjArgs(st_lent.storages, st_names.number, storage, NULL) : NULL;
    if (!number)
        return -1;
    row->view.storage = PyLong_AsUnsignedLongLong(number);
    return left_out ? PySequence_Contains(left_out, number) : 0;
}

int st_rows_add_plain(st_rows *rows, st_row row, PyObject *tensor, PyObject *left_out)
{
    if (!st_is_plain_tensor(tensor))
        return 0;
    ST_OWNED address = ST_ASK(tensor, data_ptr);
    ST_OWNED shape = address ? ST_GET(tensor, shape) : NULL;
    ST_OWNED strides = shape ? ST_ASK(tensor, stride) : NULL;
    if (!strides && PyErr_ExceptionMatches(PyExc_RuntimeError)) { /* sparse, nested or a wrapper */
        PyErr_Clear();
        return 0;
    }
    if (!strides || !st_integer_of(ST_ASK(tensor, storage_offset), &row.view.offset) ||
        !read_dtype(&row, tensor))
        return -1;
    row.view.data = PyLong_AsVoidPtr(address);
    if ((uintptr_t)row.view.data <= (uintptr_t)row.view.offset * row.view.item_size)
        return 0; /* empty, freed or on no device */
    int is_readable = read_place(rows, &row, tensor);
    if (is_readable <= 0)
        return is_readable;
    int is_left_out = read_storage(&row, tensor, left_out);
    if (is_left_out)
        return is_left_out;
    row.layout = rows->layouts.count;
    return add_numbers(rows, shape) && add_numbers(rows, strides) && keep(rows, tensor) && finish(rows, row)
               ? 1
               : -1;
}

/* Empty arrays for the next entry. */
static st_rows spare;

void st_rows_init(st_rows *rows)
{
    *rows = spare;
    spare = (st_rows){0};
}

void st_rows_free(st_rows *rows)
{
    while (rows->owners.count)
        Py_DECREF(rows->owners.items[--rows->owners.count]);
    st_rows before = spare;
    spare = *rows;
    spare.waiting.count = spare.layouts.count = 0;
    spare.reached = 0;
    free(before.waiting.items);
    free(before.layouts.items);
    free(before.owners.items);
}
