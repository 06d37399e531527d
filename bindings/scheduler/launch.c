/* Queue.launch, for an ordinary launch. Binding the keywords of the method in Python alone would
 * take half a microsecond of the device's latency.
 *
 * Launcher(method, Kernel, its work's class, Launch) stands in for `method`. It only ever says yes:
 * for anything unusual or wrong it calls `method`, and nothing has happened. */
#include "launch.h"

enum { NAME_LANE = OPTION_COUNT, NAME_COUNT };

/* Interned, like the keywords of a call, so that addresses can be compared. */
static PyObject *names[NAME_COUNT], *zero;

bool asyncrt_read_options(PyObject *keywords, PyObject *const *values, PyObject **options, unsigned allowed) {
    for (int i = 0; i < OPTION_COUNT; i++) options[i] = i == SHARED_BYTES ? zero : Py_None;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        int place = 0;
        while (place < OPTION_COUNT && PyTuple_GET_ITEM(keywords, i) != names[place]) place++;
        if (!(allowed >> place & 1)) return false;
        options[place] = values[i];
    }
    return true;
}

Lane *asyncrt_lane_of(PyObject *queue) {
    PyObject *lane = PyObject_GetAttr(queue, names[NAME_LANE]);
    if (lane && !PyObject_TypeCheck(lane, &asyncrt_lane_type)) Py_CLEAR(lane);
    return (Lane *)lane;
}

bool asyncrt_takes_plain_work(Lane *lane) {
    Scheduler *scheduler = lane->scheduler;
    return lane->plain && !lane->closed && asyncrt_thread_of(scheduler) == PyThread_get_thread_ident() &&
           asyncrt_state(scheduler) <= SUSPENDED && scheduler->pending < scheduler->max_pending;
}

static bool read_timeout(Work *work, PyObject *given, double usual) {
    work->timeout = usual;
    if (given == Py_None) return true;
    int overflow;
    double seconds = PyFloat_CheckExact(given)  ? PyFloat_AS_DOUBLE(given)
                     : PyLong_CheckExact(given) ? (double)PyLong_AsLongAndOverflow(given, &overflow)
                                                : 0;
    work->timeout = seconds > 1e9 ? NO_TIMEOUT : seconds;
    return seconds > 0;
}

static bool read_after(Work *work, Scheduler *scheduler, PyObject *given) {
    if (given == Py_None) return true;
    bool several = PyTuple_CheckExact(given) || PyList_CheckExact(given);
    Py_ssize_t count = several ? Py_SIZE(given) : 1;
    PyObject **items = several ? PySequence_Fast_ITEMS(given) : &given;
    if (!asyncrt_reserve_links(work, count)) return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (items[i] == Py_None) continue;
        if (!PyObject_TypeCheck(items[i], &asyncrt_handle_type)) return false;
        Work *earlier = ((Handle *)items[i])->_work;
        if (earlier->scheduler != scheduler) return false;
        asyncrt_add_link(work, AFTER, (PyObject *)earlier);
    }
    return true;
}

bool asyncrt_apply_options(Work *work, Scheduler *scheduler, PyObject **options) {
    work->idempotent = options[IDEMPOTENT] == Py_True;
    return (options[IDEMPOTENT] == Py_None || PyBool_Check(options[IDEMPOTENT])) &&
           read_timeout(work, options[TIMEOUT], scheduler->timeout) &&
           read_after(work, scheduler, options[AFTER_OPTION]);
}

static bool prepare(Work *work, Lane *lane, PyObject *const *given, Py_ssize_t count, PyObject **options,
                    struct borrowing *from) {
    Scheduler *scheduler = lane->scheduler;
    PyObject *plan = asyncrt_takes_plain_work(lane) ? Py_XNewRef(((Callable *)given[1])->_plan) : NULL;
    work->plain = plan && Py_IS_TYPE(plan, &asyncrt_plan_type) &&
                  asyncrt_plan_launch(plan, scheduler, work, given + 2, count - 2, options,
                                      options[READS_OPTION], options[WRITES_OPTION], from) &&
                  (!from->library || asyncrt_follow_stream(from->streams, from->stream, work)) &&
                  asyncrt_apply_options(work, scheduler, options);
    Py_XDECREF(plan);
    return work->plain;
}

/* The rest is done while the device works. */
PyObject *asyncrt_finish_launch(Wrapper *launcher, Work *work, PyObject *kernel) {
    note_caller(work);
    PyObject *launch = asyncrt_new_handle(class_of(launcher, LAUNCH_TYPE), work);
    if (!launch) return NULL;
    /* No task retires anything while a long pipeline is being submitted. */
    Work *earlier = work->blockers && !work->done ? (Work *)work->links[work->link_count - 1].needed : NULL;
    if (earlier && earlier->lane && work->lane->length > 1) asyncrt_advance_lane(earlier->lane, 0);
    ((Handle *)launch)->_kernel = Py_XNewRef(kernel);
    if (!asyncrt_follow_up(work->scheduler)) Py_CLEAR(launch);
    return launch;
}

static PyObject *call(PyObject *self, PyObject *const *given, size_t flags, PyObject *keywords) {
    Wrapper *launcher = (Wrapper *)self;
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    PyObject *options[OPTION_COUNT], *launch = NULL;
    Lane *lane = count ? asyncrt_lane_of(given[0]) : NULL;
    if (lane && asyncrt_lacks_lock(lane)) {
        launch = asyncrt_call_locked(call, self, given, flags, keywords);
    } else if (lane && count >= 2 && keywords && Py_IS_TYPE(given[1], class_of(launcher, KERNEL_TYPE)) &&
               asyncrt_read_options(keywords, given + count, options, LAUNCH_OPTIONS)) {
        /* Allocated before anything is checked, since a collection may run finalizers. */
        PyTypeObject *type = class_of(launcher, WORK_TYPE);
        Work *work = (Work *)type->tp_alloc(type, 0);
        struct borrowing from = {.streams = as_streams(lane->scheduler->streams)};
        if (work && prepare(work, lane, given, count, options, &from)) {
            asyncrt_submit(lane->scheduler, lane, work, NULL);
            /* Before it starts later, Python makes sure that the tensors are where they were. */
            if (from.has_tensors && !work->sequence) work->plain = false;
            launch = asyncrt_finish_launch(launcher, work, given[1]);
        }
        Py_XDECREF(work);
    }
    Py_XDECREF(lane);
    return launch || PyErr_Occurred() ? launch : PyObject_Vectorcall(launcher->function, given, flags, keywords);
}

static PyObject *new_launcher(PyTypeObject *type, PyObject *given, PyObject *keywords) {
    static const char *const spellings[NAME_COUNT] = {
        "grid", "block", "threads", "shared_bytes", "timeout", "after", "reads", "writes", "idempotent",
        "stream", "_lane"};
    PyObject *method, *class;
    if (!PyArg_ParseTuple(given, "OO!O!O!", &method, &PyType_Type, &class, &PyType_Type, &class,
                          &PyType_Type, &class) ||
        !(zero = PyLong_FromLong(0)))
        return NULL;
    for (int i = 0; i < NAME_COUNT; i++)
        if (!(names[i] = PyUnicode_InternFromString(spellings[i]))) return NULL;
    return asyncrt_new_wrapper(type, given, call);
}

PyTypeObject asyncrt_launcher_type = WRAPPER_TYPE("Launcher", new_launcher);
