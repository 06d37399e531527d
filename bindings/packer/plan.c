/* A plan checks and packs the arguments and geometry of one kernel's ordinary launches.
 *
 * It only ever says yes. For anything unusual or wrong it returns None, and asyncrt/_arguments.py,
 * which has the full rules and the messages, decides. */
#include "packer.h"

#include <float.h>
#include <math.h>

struct parameter {
    int kind;
    unsigned offset, size;
    unsigned long long elements; /* a pointer's: one bit for each element type that it takes */
    unsigned long long alignment;
    PyObject *exact_type; /* a scalar's NumPy type */
};

typedef struct {
    PyObject_VAR_HEAD
    PyObject *owner, *buffer_type;
    Py_ssize_t span_slot, element_slot; /* of a buffer */
    unsigned function, argument_bytes, max_threads, max_shared_bytes, default_block;
    unsigned max_grid[3], max_block[3];
    struct parameter parameters[];
} Plan;

static bool read_integer(PyObject *value, long long low, long long high, long long *result) {
    int overflow;
    if (!PyLong_CheckExact(value)) return false;
    *result = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow && low <= *result && *result <= high;
}

static bool read_extent(PyObject *value, long long extent[3]) {
    extent[0] = extent[1] = extent[2] = 1;
    if (!PyTuple_CheckExact(value)) return read_integer(value, 1, UINT32_MAX, extent);
    Py_ssize_t rank = PyTuple_GET_SIZE(value);
    if (rank < 1 || rank > 3) return false;
    for (Py_ssize_t i = 0; i < rank; i++)
        if (!read_integer(PyTuple_GET_ITEM(value, i), 1, UINT32_MAX, extent + i)) return false;
    return true;
}

static bool pack_geometry(Plan *plan, PyObject *const *given, struct asyncrt_launch *launch) {
    PyObject *grid = given[0], *block = given[1], *threads = given[2];
    long long blocks[3], sides[3] = {plan->default_block, 1, 1}, shared;
    if ((grid == Py_None) == (threads == Py_None)) return false;
    if (!read_extent(grid == Py_None ? threads : grid, blocks)) return false;
    if (block == Py_None ? !PyLong_CheckExact(threads) : !read_extent(block, sides)) return false;
    if (!read_integer(given[3], 0, plan->max_shared_bytes, &shared)) return false;
    for (int i = 0; i < 3; i++) {
        if (grid == Py_None) blocks[i] = (blocks[i] + sides[i] - 1) / sides[i];
        if (blocks[i] > plan->max_grid[i] || sides[i] > plan->max_block[i]) return false;
        if (blocks[i] * sides[i] > UINT32_MAX) return false;
        launch->grid[i] = (uint32_t)blocks[i];
        launch->block[i] = (uint32_t)sides[i];
    }
    launch->shared_bytes = (uint32_t)shared;
    launch->function = plan->function;
    launch->argument_bytes = plan->argument_bytes;
    return sides[0] * sides[1] * sides[2] <= plan->max_threads;
}

static bool pack_buffer(Plan *plan, const struct parameter *parameter, PyObject *buffer, char *out) {
    long long element, address, start;
    if ((PyObject *)Py_TYPE(buffer) != plan->buffer_type) return false;
    PyObject *span = SLOT(buffer, plan->span_slot), *bit = SLOT(buffer, plan->element_slot);
    if (!span || !bit || !read_integer(bit, 0, LLONG_MAX, &element) ||
        !(element & parameter->elements))
        return false;
    PyObject *allocation = PyTuple_GET_ITEM(span, 0); /* then the start and the end */
    if (!IS_A(allocation, ALLOCATION) || FIELD(allocation, ALLOCATION_OWNER) != plan->owner ||
        !read_integer(FIELD(allocation, ALLOCATION_ADDRESS), 0, LLONG_MAX, &address) ||
        !read_integer(PyTuple_GET_ITEM(span, 1), 0, LLONG_MAX, &start))
        return false;
    address += start;
    memcpy(out, &address, sizeof address);
    return (address & (parameter->alignment - 1)) == 0;
}

static bool pack_float(unsigned size, PyObject *value, char *out) {
    long long whole;
    double number;
    if (PyFloat_CheckExact(value)) number = PyFloat_AS_DOUBLE(value);
    else if (read_integer(value, -(1ll << 53), 1ll << 53, &whole)) number = (double)whole;
    else return false;
    if (size == sizeof(double)) {
        memcpy(out, &number, size);
        return true;
    }
    if (isfinite(number) && fabs(number) > FLT_MAX) return false;
    memcpy(out, &(float){(float)number}, sizeof(float));
    return true;
}

static bool pack_argument(Plan *plan, const struct parameter *parameter, PyObject *value, char *out) {
    long long whole, highest;
    if (parameter->kind == POINTER)
        return value == Py_None || pack_buffer(plan, parameter, value, out);
    if ((PyObject *)Py_TYPE(value) == parameter->exact_type) {
        Py_buffer view;
        if (PyObject_GetBuffer(value, &view, PyBUF_SIMPLE)) return false;
        memcpy(out, view.buf, parameter->size);
        PyBuffer_Release(&view);
        return true;
    }
    if (parameter->kind == FLOATING) return pack_float(parameter->size, value, out);
    if (parameter->kind == OTHER) return false;
    bool is_signed = parameter->kind == SIGNED;
    highest = parameter->size == 8 ? LLONG_MAX : (1ll << (8 * parameter->size - is_signed)) - 1;
    if (!read_integer(value, is_signed ? -highest - 1 : 0, highest, &whole)) return false;
    memcpy(out, &whole, parameter->size); /* both supported machines are little-endian */
    return true;
}

PyObject *asyncrt_pack(PyObject *self, PyObject *owner, PyObject *const *arguments,
                       Py_ssize_t count, PyObject *const *geometry) {
    Plan *plan = (Plan *)self;
    if (owner != plan->owner || count != Py_SIZE(plan)) Py_RETURN_NONE;
    struct asyncrt_command command = {.kind = ASYNCRT_LAUNCH};
    command.size = sizeof command + (plan->argument_bytes + 15) / 16 * 16;
    if (!pack_geometry(plan, geometry, &command.launch)) Py_RETURN_NONE;
    PyObject *packed = PyBytes_FromStringAndSize(NULL, command.size);
    if (!packed) return NULL;
    char *out = memset(PyBytes_AS_STRING(packed), 0, command.size);
    memcpy(out, &command, sizeof command);
    for (Py_ssize_t i = 0; i < Py_SIZE(plan); i++) {
        const struct parameter *parameter = &plan->parameters[i];
        char *place = out + sizeof command + parameter->offset;
        if (!pack_argument(plan, parameter, arguments[i], place)) {
            Py_DECREF(packed);
            return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
        }
    }
    return packed;
}

/* plan.pack(owner, arguments, grid, block, threads, shared_bytes) -> bytes | None */
static PyObject *plan_pack(PyObject *self, PyObject *const *given, Py_ssize_t count) {
    if (count != 6 || !PyTuple_CheckExact(given[1])) Py_RETURN_NONE;
    return asyncrt_pack(self, given[0], PySequence_Fast_ITEMS(given[1]), PyTuple_GET_SIZE(given[1]),
                        given + 2);
}

static PyObject *plan_new(PyTypeObject *type, PyObject *given, PyObject *keywords) {
    PyObject *parameters = PyTuple_GetItem(given, 0);
    Py_ssize_t count = parameters ? PyTuple_Size(parameters) : -1;
    Plan *plan = count < 0 ? NULL : (Plan *)type->tp_alloc(type, count);
    if (!plan) return NULL;
    PyObject *owner, *buffer_type;
    unsigned *grid = plan->max_grid, *block = plan->max_block;
    if (!PyArg_ParseTuple(given, "OOOIIIII(III)(III)", &parameters, &owner, &buffer_type,
                          &plan->function, &plan->argument_bytes, &plan->max_threads,
                          &plan->max_shared_bytes, &plan->default_block, grid, grid + 1, grid + 2,
                          block, block + 1, block + 2) ||
        !asyncrt_find_slot(buffer_type, "_span", &plan->span_slot) ||
        !asyncrt_find_slot(buffer_type, "_element", &plan->element_slot))
        goto fail;
    plan->owner = Py_NewRef(owner);
    plan->buffer_type = Py_NewRef(buffer_type);
    for (Py_ssize_t i = 0; i < count; i++) {
        struct parameter *parameter = &plan->parameters[i];
        PyObject *exact_type;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(parameters, i), "iIIKKO", &parameter->kind,
                              &parameter->offset, &parameter->size, &parameter->elements,
                              &parameter->alignment, &exact_type))
            goto fail;
        parameter->exact_type = Py_NewRef(exact_type);
    }
    return (PyObject *)plan;
fail:
    Py_DECREF(plan);
    return NULL;
}

static void plan_dealloc(PyObject *self) {
    Plan *plan = (Plan *)self;
    Py_XDECREF(plan->owner);
    Py_XDECREF(plan->buffer_type);
    for (Py_ssize_t i = 0; i < Py_SIZE(plan); i++) Py_XDECREF(plan->parameters[i].exact_type);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef plan_methods[] = {FAST_METHOD("pack", plan_pack), {0}};

PyTypeObject asyncrt_plan_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "asyncrt._native.packer.Plan",
    .tp_basicsize = sizeof(Plan),
    .tp_itemsize = sizeof(struct parameter),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = plan_new,
    .tp_dealloc = plan_dealloc,
    .tp_methods = plan_methods,
};
