/* Kernel.__call__, for an ordinary call on another library's stream.
 *
 * speed_up_calls(method, Kernel, its work's class, Launch) makes kernels come here. As in launch.c,
 * anything unusual or wrong goes to `method`, and nothing has happened. */
#include "launch.h"

/* Python chooses any other stream than the arrays' own, and knows how to protect tensors on one. */
static bool issue(Streams *streams, Work *work, PyObject *const *given, Py_ssize_t count, PyObject *chosen,
                  struct borrowing *from) {
    bool usual = chosen == Py_None && from->library;
    if (usual && !(from->has_tensors && from->stream)) return asyncrt_issue(streams, work, from->stream);
    PyObject *current = from->library ? PyLong_FromVoidPtr(from->stream) : Py_NewRef(Py_None);
    PyObject *pooled = usual && current ? PyDict_GetItem(streams->pooled, current) : NULL;
    PyObject *arguments = pooled || !current ? NULL : PyTuple_New(count), *result = NULL;
    for (Py_ssize_t i = 0; arguments && i < count; i++) PyTuple_SET_ITEM(arguments, i, Py_NewRef(given[i]));
    if (arguments)
        result = PyObject_CallMethod((PyObject *)streams, "issue_with_care", "OOOO", work, arguments, chosen, current);
    Py_XDECREF(arguments);
    Py_XDECREF(current);
    Py_XDECREF(result);
    return pooled ? asyncrt_issue(streams, work, from->stream) && asyncrt_record_stream(given, count, pooled)
                  : result != NULL;
}

/* NULL if that takes Python, or else with an exception. */
static PyObject *call_on_stream(Wrapper *caller, Callable *kernel, PyObject *const *given, Py_ssize_t count,
                                PyObject *keywords) {
    PyObject *options[OPTION_COUNT], *launch = NULL, *plan = kernel->_plan;
    struct borrowing from = {.streams = as_streams(kernel->_streams), .direct = true};
    if (!from.streams || !keywords || !plan || !Py_IS_TYPE(plan, &asyncrt_plan_type) ||
        !asyncrt_read_options(keywords, given + count, options, CALL_OPTIONS))
        return NULL;
    Py_INCREF(plan);
    PyTypeObject *type = class_of(caller, WORK_TYPE);
    Work *work = asyncrt_admit_call(from.streams) ? (Work *)type->tp_alloc(type, 0) : NULL;
    if (work && asyncrt_plan_launch(plan, from.streams->scheduler, work, given, count, options, Py_None, Py_None, &from) &&
        !asyncrt_uses_spoiled_memory(work) && (launch = asyncrt_new_handle(class_of(caller, LAUNCH_TYPE), work))) {
        work->plain = true;
        work->timeout = NO_TIMEOUT;
        note_caller(work);
        ((Handle *)launch)->_kernel = Py_NewRef(kernel);
        if (!issue(from.streams, work, given, count, options[STREAM], &from)) Py_CLEAR(launch);
    }
    Py_XDECREF(work);
    Py_DECREF(plan);
    return launch;
}

static Wrapper *the_caller;

/* Through the slot for `__call__`, the keywords would go into a dict and out again. */
static PyObject *call_kernel(PyObject *kernel, PyObject *const *given, size_t flags, PyObject *keywords) {
    PyObject *launch = call_on_stream(the_caller, (Callable *)kernel, given, PyVectorcall_NARGS(flags), keywords);
    if (launch || PyErr_Occurred()) return launch;
    PyObject *method = PyMethod_New(the_caller->function, kernel);
    launch = method ? PyObject_Vectorcall(method, given, flags, keywords) : NULL;
    Py_XDECREF(method);
    return launch;
}

static PyObject *new_callable(PyTypeObject *type, PyObject *given, PyObject *keywords) {
    Callable *kernel = (Callable *)type->tp_alloc(type, 0);
    if (kernel && the_caller) kernel->call = call_kernel;
    return (PyObject *)kernel;
}

static int traverse_callable(Callable *kernel, visitproc visit, void *arg) {
    Py_VISIT(kernel->_plan);
    Py_VISIT(kernel->_streams);
    return 0;
}

static void free_callable(Callable *kernel) {
    PyObject_GC_UnTrack(kernel);
    Py_XDECREF(kernel->_plan);
    Py_XDECREF(kernel->_streams);
    Py_TYPE(kernel)->tp_free(kernel);
}

PyTypeObject asyncrt_callable_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "asyncrt._native.scheduler.Callable",
    .tp_basicsize = sizeof(Callable),
    .tp_flags = SUBCLASSED_WITH_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = new_callable,
    .tp_dealloc = (destructor)free_callable,
    .tp_traverse = (traverseproc)traverse_callable,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Callable, call),
    .tp_members = (PyMemberDef[]){MEMBER(Callable, _plan, T_OBJECT, 0), MEMBER(Callable, _streams, T_OBJECT, 0), {0}},
};

PyObject *asyncrt_speed_up_calls(PyObject *module, PyObject *given) {
    if (!(the_caller = (Wrapper *)PyObject_Call((PyObject *)&asyncrt_launcher_type, given, NULL))) return NULL;
    class_of(the_caller, KERNEL_TYPE)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL; /* which `__call__` cleared */
    Py_RETURN_NONE;
}
