/* A plan checks and packs the arguments and geometry of one kernel's ordinary launches.
 *
 * It only ever says yes. For anything unusual or wrong it says no, and asyncrt/_arguments.py,
 * which has the full rules and the messages, decides. */
#include "scheduler.h"

#include <float.h>
#include <math.h>

struct parameter {
    int kind;
    unsigned offset, size;
    unsigned long long elements; /* a pointer's: one bit for each element type that it takes */
    unsigned long long alignment;
    PyObject *known; /* a scalar's NumPy type; a pointer's set of record dtypes that fit it */
    int is_const;
};

typedef struct {
    PyObject_VAR_HEAD
    PyObject *settings; /* the constructor's arguments, from which all objects here are borrowed */
    PyObject *scheduler, *kernel_function, *module_span;
    PyObject *buffer_type, *span_slot, *element_slot, *dtype_slot; /* a buffer's class, and its descriptors */
    unsigned function, pointers, argument_bytes, max_threads, max_shared_bytes, default_block;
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
    PyObject *grid = given[GRID], *block = given[BLOCK], *threads = given[THREADS];
    long long blocks[3], sides[3] = {plan->default_block, 1, 1}, shared;
    if ((grid == Py_None) == (threads == Py_None)) return false;
    if (!read_extent(grid == Py_None ? threads : grid, blocks)) return false;
    if (block == Py_None ? !PyLong_CheckExact(threads) : !read_extent(block, sides)) return false;
    if (!read_integer(given[SHARED_BYTES], 0, plan->max_shared_bytes, &shared)) return false;
    for (int i = 0; i < 3; i++) {
        if (grid == Py_None) blocks[i] = (blocks[i] + sides[i] - 1) / sides[i];
        if (blocks[i] > plan->max_grid[i] || sides[i] > plan->max_block[i]) return false;
        if (blocks[i] * sides[i] > UINT32_MAX) return false;
        launch->grid[i] = (uint32_t)blocks[i];
        launch->block[i] = (uint16_t)sides[i];
    }
    launch->shared_bytes = (uint32_t)shared;
    launch->function = plan->function;
    launch->argument_bytes = (uint16_t)plan->argument_bytes;
    return sides[0] * sides[1] * sides[2] <= plan->max_threads;
}

/* Borrowed, since the buffer keeps it. */
static PyObject *read_slot(PyObject *slot, PyObject *buffer) {
    PyObject *value = Py_TYPE(slot)->tp_descr_get(slot, buffer, NULL);
    Py_XDECREF(value);
    return value;
}

/* NULL unless it is a live buffer of this device, whose address needs no second look. */
static PyObject *span_of(Plan *plan, PyObject *buffer) {
    PyObject *span = (PyObject *)Py_TYPE(buffer) == plan->buffer_type ? read_slot(plan->span_slot, buffer) : NULL;
    return span && asyncrt_is_span(span) && asyncrt_allocation_of(span)->owner == plan->scheduler ? span : NULL;
}

static long long bound_of(PyObject *span, int which) { return PyLong_AsLongLong(PyTuple_GET_ITEM(span, which)); }

/* The work's first `count` links are what `reads=` named. */
static bool is_only_read(Work *work, int count, PyObject *span) {
    for (struct link *link = work->links; link < work->links + count; link++)
        if (asyncrt_allocation_of(link->needed)->contents == asyncrt_allocation_of(span)->contents &&
            bound_of(link->needed, 1) <= bound_of(span, 1) && bound_of(span, 2) <= bound_of(link->needed, 2))
            return true;
    return false;
}

static bool is_known_record(Plan *plan, const struct parameter *parameter, PyObject *buffer) {
    PyObject *dtype = PySet_Check(parameter->known) ? read_slot(plan->dtype_slot, buffer) : NULL;
    return dtype && PySet_Contains(parameter->known, dtype) > 0;
}

static bool pack_buffer(Plan *plan, const struct parameter *parameter, PyObject *buffer, char *out,
                        Work *work, int named_reads) {
    long long element;
    PyObject *span = span_of(plan, buffer), *bit = span ? read_slot(plan->element_slot, buffer) : NULL;
    if (!bit || !read_integer(bit, 0, LLONG_MAX, &element)) return false;
    if (!(element & parameter->elements) && !is_known_record(plan, parameter, buffer)) return false;
    uint64_t address = asyncrt_allocation_of(span)->address + bound_of(span, 1);
    memcpy(out, &address, sizeof address);
    bool writes = !parameter->is_const && !is_only_read(work, named_reads, span);
    asyncrt_add_link(work, writes ? WRITES : READS, span);
    return (address & (parameter->alignment - 1)) == 0 && !(writes && asyncrt_allocation_of(span)->readonly);
}

/* A direct call is in its stream's order, which is all that keeps a tensor's memory its own. */
static bool pack_array(const struct parameter *parameter, PyObject *value, char *out, Work *work,
                       struct borrowing *from) {
    struct array array;
    if (!from || !from->streams || !asyncrt_read_array(from, value, &array)) return false;
    memcpy(out, &array.address, sizeof array.address);
    bool fits = array.element & parameter->elements && !(array.address & (parameter->alignment - 1));
    if (fits && !from->direct) {
        PyObject *span = asyncrt_span_of_array(from->streams, &array);
        if ((fits = span)) asyncrt_add_link(work, parameter->is_const ? READS : WRITES, span);
        Py_XDECREF(span);
    } else if (fits && !array.is_tensor) {
        asyncrt_add_link(work, KEEPS, array.owner);
    }
    Py_XDECREF(array.owner);
    return fits;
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

static bool pack_scalar(const struct parameter *parameter, PyObject *value, char *out) {
    long long whole, highest;
    if ((PyObject *)Py_TYPE(value) == parameter->known) {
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

static bool is_several(PyObject *given) { return PyTuple_CheckExact(given) || PyList_CheckExact(given); }

static Py_ssize_t count_of(PyObject *given) { return is_several(given) ? Py_SIZE(given) : given != Py_None; }

static bool name_buffers(Plan *plan, Work *work, enum need need, PyObject *given) {
    PyObject **buffers = is_several(given) ? PySequence_Fast_ITEMS(given) : &given;
    for (Py_ssize_t i = 0; i < count_of(given); i++) {
        if (buffers[i] == Py_None) continue;
        PyObject *span = span_of(plan, buffers[i]);
        if (!span || (need == WRITES && asyncrt_allocation_of(span)->readonly)) return false;
        asyncrt_add_link(work, need, span);
    }
    return true;
}

bool asyncrt_plan_launch(PyObject *self, Scheduler *scheduler, Work *work, PyObject *const *arguments,
                         Py_ssize_t count, PyObject *const *geometry, PyObject *reads, PyObject *writes,
                         struct borrowing *from) {
    Plan *plan = (Plan *)self;
    struct asyncrt_command command = {.kind = ASYNCRT_LAUNCH};
    command.size = sizeof command + (plan->argument_bytes + 15) / 16 * 16;
    if ((PyObject *)scheduler != plan->scheduler || count != Py_SIZE(plan) ||
        !pack_geometry(plan, geometry, &command.launch) ||
        !asyncrt_reserve_links(work, count_of(reads) + count_of(writes) + plan->pointers + 1) ||
        !name_buffers(plan, work, READS, reads))
        return false;
    int named_reads = work->link_count;
    if (!name_buffers(plan, work, WRITES, writes) ||
        !(work->commands = PyBytes_FromStringAndSize(NULL, command.size)))
        return false;
    char *out = memset(PyBytes_AS_STRING(work->commands), 0, command.size);
    memcpy(out, &command, sizeof command);
    for (Py_ssize_t i = 0; i < count; i++) {
        const struct parameter *parameter = &plan->parameters[i];
        char *place = out + sizeof command + parameter->offset;
        if (parameter->kind != POINTER) {
            if (!pack_scalar(parameter, arguments[i], place)) return false;
        } else if ((PyObject *)Py_TYPE(arguments[i]) == plan->buffer_type) {
            if (!pack_buffer(plan, parameter, arguments[i], place, work, named_reads)) return false;
        } else if (arguments[i] != Py_None && !pack_array(parameter, arguments[i], place, work, from)) {
            return false;
        }
    }
    asyncrt_add_link(work, READS, plan->module_span);
    work->function = Py_NewRef(plan->kernel_function);
    return true;
}

/* plan.prepare(scheduler, work, arguments, reads, writes, grid, block, threads, shared_bytes), for
 * a launch that takes Python for another reason. After False, the work is of no use. */
static PyObject *prepare_launch(PyObject *self, PyObject *const *given, Py_ssize_t count) {
    if (count != 5 + GEOMETRY_COUNT || !PyObject_TypeCheck(given[1], &asyncrt_work_type) ||
        ((Work *)given[1])->links || ((Work *)given[1])->scheduler || !PyTuple_CheckExact(given[2]))
        return PyErr_Format(PyExc_TypeError, "prepare() takes new work and a launch's arguments");
    bool prepared = asyncrt_plan_launch(self, (Scheduler *)given[0], (Work *)given[1],
                                        PySequence_Fast_ITEMS(given[2]), PyTuple_GET_SIZE(given[2]),
                                        given + 5, given[3], given[4], NULL);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(prepared);
}

static PyObject *new_plan(PyTypeObject *type, PyObject *given, PyObject *keywords) {
    PyObject *parameters = PyTuple_GetItem(given, 0);
    Py_ssize_t count = parameters ? PyTuple_Size(parameters) : -1;
    Plan *plan = count < 0 ? NULL : (Plan *)type->tp_alloc(type, count);
    if (!plan) return NULL;
    unsigned *grid = plan->max_grid, *block = plan->max_block;
    plan->settings = Py_NewRef(given);
    if (!PyArg_ParseTuple(given, "OOOOOO!O!O!IIIII(III)(III)", &parameters, &plan->scheduler,
                          &plan->kernel_function, &plan->module_span, &plan->buffer_type,
                          &PyMemberDescr_Type, &plan->span_slot, &PyMemberDescr_Type, &plan->element_slot,
                          &PyMemberDescr_Type, &plan->dtype_slot,
                          &plan->function, &plan->argument_bytes, &plan->max_threads,
                          &plan->max_shared_bytes, &plan->default_block, grid, grid + 1, grid + 2,
                          block, block + 1, block + 2))
        goto fail;
    for (Py_ssize_t i = 0; i < count; i++) {
        struct parameter *parameter = &plan->parameters[i];
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(parameters, i), "iIIKKOp", &parameter->kind,
                              &parameter->offset, &parameter->size, &parameter->elements,
                              &parameter->alignment, &parameter->known, &parameter->is_const))
            goto fail;
        plan->pointers += parameter->kind == POINTER;
    }
    return (PyObject *)plan;
fail:
    Py_DECREF(plan);
    return NULL;
}

static int traverse_plan(Plan *plan, visitproc visit, void *arg) {
    Py_VISIT(plan->settings);
    return 0;
}

static void free_plan(Plan *plan) {
    PyObject_GC_UnTrack(plan);
    Py_XDECREF(plan->settings);
    Py_TYPE(plan)->tp_free(plan);
}

PyTypeObject asyncrt_plan_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "asyncrt._native.scheduler.Plan",
    .tp_basicsize = sizeof(Plan),
    .tp_itemsize = sizeof(struct parameter),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = new_plan,
    .tp_dealloc = (destructor)free_plan,
    .tp_traverse = (traverseproc)traverse_plan,
    .tp_methods = (PyMethodDef[]){METHOD("prepare", prepare_launch, METH_FASTCALL), {0}},
};
