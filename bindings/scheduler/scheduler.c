/* The two ends of all work: `asyncrt_submit` and `asyncrt_end`. What they cannot settle themselves
 * goes on the agenda, for Python. */
#include "scheduler.h"

/* Of one poll. Ending this many takes some tenths of a millisecond. */
#define MOST_RETIRED 2048

/* The other scheduler's signal task takes it from here. */
static void alert(Scheduler *other, Scheduler *current) {
    if (other != current && other->client) asyncrt_ring_descriptor(other->client->signal_descriptor);
}

static void doom(struct link *link, Scheduler *current) {
    Scheduler *scheduler = link->work->scheduler;
    if (!scheduler->doomed.first) alert(scheduler, current);
    asyncrt_link(&scheduler->doomed, link); /* it stays blocked until Python has failed it */
}

static void depend(struct link *link) {
    Work *work = link->work, *earlier = (Work *)link->needed;
    if (earlier->done && !asyncrt_is_set(earlier->failure)) return;
    work->blockers++;
    if (earlier->done) {
        doom(link, work->scheduler);
        return;
    }
    asyncrt_link(&earlier->dependants, link);
    Lane *lane = earlier->lane;
    if (!lane || !lane->native) return;
    if (lane->scheduler != work->scheduler) asyncrt_lane_hurry(lane->native);
    else work->scheduler->owes_knock |= asyncrt_lane_watch_closely(lane->native);
}

void asyncrt_submit(Scheduler *scheduler, Lane *lane, Work *work, Work *ahead_of) {
    work->scheduler = (Scheduler *)Py_NewRef(scheduler);
    work->number = ahead_of ? ahead_of->number : asyncrt_next_number();
    if (!lane) return;
    asyncrt_enqueue(lane, work, ahead_of);
    scheduler->pending += !work->internal;
    /* A piece has an old number, so it stays out of the users. Its whole is among them. */
    for (struct link *link = work->links; link < work->links + work->link_count; link++) {
        if (link->need == AFTER) depend(link);
        else if (link->need != KEEPS && !ahead_of)
            asyncrt_link(&asyncrt_allocation_of(link->needed)->contents->users, link);
    }
    if (lane->closed || (lane->next == work && asyncrt_start(lane))) asyncrt_mark_ready(lane);
}

static void release_dependants(Work *work) {
    for (struct link *link; (link = work->dependants.first);) {
        Work *dependant = link->work;
        asyncrt_unlink(link);
        if (asyncrt_is_set(work->failure)) {
            doom(link, work->scheduler);
        } else if (!--dependant->blockers && dependant->lane->next == dependant) {
            if (!dependant->lane->ready) alert(dependant->scheduler, work->scheduler);
            asyncrt_mark_ready(dependant->lane);
            dependant->scheduler->released_work = true;
        }
    }
}

void asyncrt_end(Work *work) {
    Scheduler *scheduler = work->scheduler;
    work->done = true;
    if (work->lane) asyncrt_dequeue(work);
    else Py_INCREF(work);
    if (work->lane && !work->internal) {
        scheduler->pending--;
        ++*(asyncrt_is_set(work->failure) ? &scheduler->failed : &scheduler->completed);
    }
    for (int i = 0; i < work->link_count; i++) asyncrt_unlink(&work->links[i]);
    release_dependants(work);
    if (asyncrt_is_set(work->waiters)) {
        *(scheduler->last_to_wake ? &scheduler->last_to_wake->next : &scheduler->first_to_wake) = work;
        scheduler->last_to_wake = (Work *)Py_NewRef(work);
    }
    Py_CLEAR(work->commands);
    asyncrt_drop_links(work); /* last, since finalizers may use the device */
    Py_DECREF(work);
}

static bool has_agenda(Scheduler *scheduler) {
    return scheduler->first_ready || scheduler->first_to_wake || scheduler->doomed.first;
}

bool asyncrt_follow_up(Scheduler *scheduler) {
    static PyObject *name;
    if (!has_agenda(scheduler)) return true;
    if (!name && !(name = PyUnicode_InternFromString("advance"))) return false;
    PyObject *result = PyObject_CallMethodNoArgs((PyObject *)scheduler, name);
    Py_XDECREF(result);
    return result;
}

void asyncrt_alert(Scheduler *scheduler) { alert(scheduler, NULL); }

bool asyncrt_follow_up_anywhere(Scheduler *scheduler) {
    if (asyncrt_thread_of(scheduler) == PyThread_get_thread_ident()) return asyncrt_follow_up(scheduler);
    if (has_agenda(scheduler)) asyncrt_alert(scheduler);
    return true;
}

static PyObject *enter(Scheduler *scheduler, PyObject *given) {
    Work *work;
    PyObject *lane, *ahead_of;
    if (!PyArg_ParseTuple(given, "O!OO", &asyncrt_work_type, &work, &lane, &ahead_of)) return NULL;
    bool fits = lane == Py_None ? !work->link_count : PyObject_TypeCheck(lane, &asyncrt_lane_type);
    if (ahead_of != Py_None)
        fits &= PyObject_TypeCheck(ahead_of, &asyncrt_work_type) && !((Work *)ahead_of)->done &&
                ((Work *)ahead_of)->lane == (Lane *)lane && !((Work *)ahead_of)->sequence;
    if (!fits || work->scheduler) return PyErr_Format(PyExc_RuntimeError, "the work cannot go there");
    asyncrt_submit(scheduler, lane == Py_None ? NULL : (Lane *)lane, work,
                   ahead_of == Py_None ? NULL : (Work *)ahead_of);
    Py_RETURN_NONE;
}

static PyObject *poll_lanes(Scheduler *scheduler, PyObject *unused) {
    Py_ssize_t before = scheduler->completed;
    bool progress = false;
    /* Another thread's direct call may be opening a lane, and does so without the GIL. */
    for (uint32_t i = 0; scheduler->client && i < LOAD(scheduler->client->lane_count); i++) {
        struct asyncrt_lane *native = &scheduler->client->lanes[i];
        if (native->submitted == native->retired || LOAD(native->counter->completed) == native->retired)
            continue;
        PyObject *index = PyLong_FromLong(i);
        Lane *lane = index ? (Lane *)PyDict_GetItemWithError(scheduler->lanes, index) : NULL;
        Py_XDECREF(index);
        if (PyErr_Occurred()) return NULL;
        if (!lane) continue;
        progress = true;
        if (scheduler->completed - before <= MOST_RETIRED) {
            asyncrt_advance_lane(lane, 0);
        } else {
            asyncrt_collect(lane, 0);
            asyncrt_mark_ready(lane);
        }
    }
    return asyncrt_follow_up(scheduler) ? PyBool_FromLong(progress) : NULL;
}

static PyObject *take_ready(Scheduler *scheduler, PyObject *unused) {
    Lane *lane = scheduler->first_ready;
    if (!lane) Py_RETURN_NONE;
    if (!(scheduler->first_ready = lane->next_ready)) scheduler->last_ready = NULL;
    lane->next_ready = NULL;
    lane->ready = false;
    return (PyObject *)lane;
}

static PyObject *take_to_wake(Scheduler *scheduler, PyObject *unused) {
    Work *work = scheduler->first_to_wake;
    if (!work) Py_RETURN_NONE;
    if (!(scheduler->first_to_wake = work->next)) scheduler->last_to_wake = NULL;
    work->next = NULL;
    return (PyObject *)work;
}

static PyObject *first_doomed(Scheduler *scheduler, PyObject *unused) {
    struct link *link = scheduler->doomed.first;
    return link ? Py_BuildValue("OO", link->work, ((Work *)link->needed)->failure) : Py_NewRef(Py_None);
}

static PyObject *alert_self(Scheduler *scheduler, PyObject *unused) {
    asyncrt_alert(scheduler);
    Py_RETURN_NONE;
}

static PyObject *disconnect(Scheduler *scheduler, PyObject *unused) {
    scheduler->client = NULL;
    Py_RETURN_NONE;
}

static PyObject *get_has_doomed(Scheduler *scheduler, void *unused) {
    return PyBool_FromLong(scheduler->doomed.first != NULL);
}

static PyObject *get_has_agenda(Scheduler *scheduler, void *unused) {
    return PyBool_FromLong(has_agenda(scheduler));
}

static PyObject *get_thread(Scheduler *scheduler, void *unused) {
    return PyLong_FromUnsignedLong(asyncrt_thread_of(scheduler));
}

static int init_scheduler(Scheduler *scheduler, PyObject *given, PyObject *keywords) {
    unsigned long long client;
    PyObject *state;
    if (!PyArg_ParseTuple(given, "KO!nd", &client, &PyLong_Type, &state, &scheduler->max_pending,
                          &scheduler->timeout))
        return -1;
    scheduler->client = (struct asyncrt_client *)(uintptr_t)client;
    scheduler->thread = PyThread_get_thread_ident();
    Py_XSETREF(scheduler->state, Py_NewRef(state));
    Py_XSETREF(scheduler->lanes, PyDict_New());
    return scheduler->lanes ? 0 : -1;
}

static int traverse_scheduler(Scheduler *scheduler, visitproc visit, void *arg) {
    Py_VISIT(scheduler->lanes);
    Py_VISIT(scheduler->streams);
    return 0;
}

static int clear_scheduler(Scheduler *scheduler) {
    Py_CLEAR(scheduler->streams);
    return 0;
}

/* Whatever is on the agenda refers to the scheduler, so there is nothing on it now. */
static void free_scheduler(Scheduler *scheduler) {
    PyObject_GC_UnTrack(scheduler);
    Py_XDECREF(scheduler->state);
    Py_XDECREF(scheduler->lanes);
    Py_XDECREF(scheduler->streams);
    Py_TYPE(scheduler)->tp_free(scheduler);
}

PyTypeObject asyncrt_scheduler_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "asyncrt._native.scheduler.Scheduler",
    .tp_basicsize = sizeof(Scheduler),
    .tp_flags = SUBCLASSED_WITH_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)init_scheduler,
    .tp_dealloc = (destructor)free_scheduler,
    .tp_traverse = (traverseproc)traverse_scheduler,
    .tp_clear = (inquiry)clear_scheduler,
    .tp_members = (PyMemberDef[]){
        MEMBER(Scheduler, state, T_OBJECT_EX, 0), MEMBER(Scheduler, lanes, T_OBJECT_EX, 0),
        MEMBER(Scheduler, streams, T_OBJECT, 0), MEMBER(Scheduler, advancing, T_BOOL, 0),
        MEMBER(Scheduler, blocking, T_BOOL, 0), MEMBER(Scheduler, pending, T_PYSSIZET, READONLY),
        MEMBER(Scheduler, completed, T_PYSSIZET, READONLY), MEMBER(Scheduler, failed, T_PYSSIZET, READONLY),
        MEMBER(Scheduler, max_pending, T_PYSSIZET, READONLY), MEMBER(Scheduler, released_work, T_BOOL, 0),
        MEMBER(Scheduler, injections, T_PYSSIZET, 0), {0}},
    .tp_getset = (PyGetSetDef[]){GETTER("has_agenda", get_has_agenda, 0),
                                 GETTER("has_doomed", get_has_doomed, 0), GETTER("thread", get_thread, 0), {0}},
    .tp_methods = (PyMethodDef[]){
        METHOD("poll", poll_lanes, METH_NOARGS), METHOD("_enter", enter, METH_VARARGS),
        METHOD("_take_ready", take_ready, METH_NOARGS), METHOD("_take_to_wake", take_to_wake, METH_NOARGS),
        METHOD("_first_doomed", first_doomed, METH_NOARGS), METHOD("_alert", alert_self, METH_NOARGS),
        METHOD("_disconnect", disconnect, METH_NOARGS), {0}},
};
