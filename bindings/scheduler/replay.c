/* Queue.replay, for an ordinary graph: the work is a copy of the graph's template.
 *
 * Replayer(method, Graph, its work's class, Operation) stands in for `method`. As in launch.c, it
 * only ever says yes. */
#include "launch.h"

enum { GRAPH_TYPE = KERNEL_TYPE };

static PyObject *scheduler_name, *template_name, *prepare_name;

/* A new reference. It is no work if the replay takes Python, and NULL with an exception. */
static PyObject *template_of(PyObject *graph, Lane *lane) {
    PyObject *owner = PyObject_GetAttr(graph, scheduler_name);
    Py_XDECREF(owner);
    if (owner != (PyObject *)lane->scheduler || lane->scheduler->injections || !asyncrt_takes_plain_work(lane))
        return NULL;
    PyObject *template = PyObject_GetAttr(graph, template_name);
    if (template == Py_None) Py_SETREF(template, PyObject_CallMethodNoArgs(graph, prepare_name));
    return template;
}

static bool copy(Work *work, PyObject *graph, Lane *lane, PyObject **options) {
    Work *template = (Work *)template_of(graph, lane);
    work->plain = template && Py_IS_TYPE(template, Py_TYPE(work)) &&
                  asyncrt_takes_plain_work(lane) && /* again, since Python may have run */
                  asyncrt_reserve_links(work, template->link_count);
    if (work->plain) {
        for (struct link *link = template->links; link < template->links + template->link_count; link++)
            asyncrt_add_link(work, link->need, link->needed);
        work->commands = Py_XNewRef(template->commands);
        work->function = Py_XNewRef(template->function);
    }
    Py_XDECREF(template);
    return work->plain && asyncrt_apply_options(work, lane->scheduler, options);
}

static PyObject *call(PyObject *self, PyObject *const *given, size_t flags, PyObject *keywords) {
    Wrapper *replayer = (Wrapper *)self;
    PyObject *options[OPTION_COUNT], *operation = NULL;
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    Lane *lane = count ? asyncrt_lane_of(given[0]) : NULL;
    if (lane && asyncrt_lacks_lock(lane)) {
        operation = asyncrt_call_locked(call, self, given, flags, keywords);
    } else if (lane && count == 2 && Py_IS_TYPE(given[1], class_of(replayer, GRAPH_TYPE)) &&
               asyncrt_read_options(keywords, given + count, options, REPLAY_OPTIONS)) {
        PyTypeObject *type = class_of(replayer, WORK_TYPE);
        Work *work = (Work *)type->tp_alloc(type, 0);
        if (work && copy(work, given[1], lane, options)) {
            asyncrt_submit(lane->scheduler, lane, work, NULL);
            operation = asyncrt_finish_launch(replayer, work, NULL);
        }
        Py_XDECREF(work);
    }
    Py_XDECREF(lane);
    if (operation || PyErr_Occurred()) return operation;
    return PyObject_Vectorcall(replayer->function, given, flags, keywords);
}

static PyObject *new_replayer(PyTypeObject *type, PyObject *given, PyObject *keywords) {
    PyObject *method, *class;
    if (!PyArg_ParseTuple(given, "OO!O!O!", &method, &PyType_Type, &class, &PyType_Type, &class,
                          &PyType_Type, &class) ||
        !(scheduler_name = PyUnicode_InternFromString("_scheduler")) ||
        !(template_name = PyUnicode_InternFromString("_template")) ||
        !(prepare_name = PyUnicode_InternFromString("_prepare")))
        return NULL;
    return asyncrt_new_wrapper(type, given, call);
}

PyTypeObject asyncrt_replayer_type = WRAPPER_TYPE("Replayer", new_replayer);
