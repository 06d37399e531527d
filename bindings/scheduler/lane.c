/* A queue's unfinished work, in order: what is in flight in its ring, then the backlog.
 *
 * `push` is the only way into the ring, and `retire` the only reader of the lane's counter. */
#include "scheduler.h"

/* A timeout counts from when its work is in flight with nothing ahead of it. */
static void start_clock(Lane *lane) {
    Work *head = lane->first;
    lane->deadline = 0;
    if (!lane->native || !head || !head->sequence || head->timeout < 0) return;
    lane->deadline = asyncrt_now() + (uint64_t)(head->timeout * 1e9);
    struct asyncrt_client *client = lane->native->client;
    if (!client->deadline || lane->deadline < client->deadline) STORE(client->deadline, lane->deadline);
}

void asyncrt_enqueue(Lane *lane, Work *work, Work *ahead_of) {
    work->lane = (Lane *)Py_NewRef(lane);
    work->next = ahead_of;
    work->previous = ahead_of ? ahead_of->previous : lane->last;
    *(work->previous ? &work->previous->next : &lane->first) = (Work *)Py_NewRef(work);
    *(ahead_of ? &ahead_of->previous : &lane->last) = work;
    if (lane->next == ahead_of) lane->next = work;
    lane->length++;
    /* It cannot be garbage here, and every collection would visit it, so that each launch would
     * cost more the more were pending. */
    PyObject_GC_UnTrack(work);
}

/* The lane's reference passes to the caller. A packet that was dropped leaves the ring by itself. */
void asyncrt_dequeue(Work *work) {
    Lane *lane = work->lane;
    bool was_head = !work->previous;
    *(work->previous ? &work->previous->next : &lane->first) = work->next;
    *(work->next ? &work->next->previous : &lane->last) = work->previous;
    if (lane->next == work) lane->next = work->next;
    lane->length--;
    lane->in_flight -= work->sequence != 0;
    work->previous = work->next = NULL;
    work->sequence = 0;
    if (was_head) start_clock(lane);
    PyObject_GC_Track(work);
}

void asyncrt_mark_ready(Lane *lane) {
    Scheduler *scheduler = lane->scheduler;
    if (lane->ready) return;
    lane->ready = true;
    *(scheduler->last_ready ? &scheduler->last_ready->next_ready : &scheduler->first_ready) = lane;
    scheduler->last_ready = (Lane *)Py_NewRef(lane);
}

/* Hands over the first of the backlog, if the ring has room. Finished work that has not ended yet
 * still has its status in the channel, so it keeps its place too. */
static bool push(Lane *lane, PyObject *commands) {
    Work *work = lane->next;
    if (lane->in_flight && lane->native->submitted + 1 - lane->first->sequence >= ASYNCRT_DEPTH)
        return false;
    work->sequence = asyncrt_lane_push(lane->native, PyBytes_AS_STRING(commands), PyBytes_GET_SIZE(commands));
    if (!work->sequence) return false;
    lane->next = work->next;
    if (!lane->in_flight++) start_clock(lane);
    if (work->dependants.first || asyncrt_is_set(work->waiters)) asyncrt_lane_hurry(lane->native);
    return true;
}

void asyncrt_push_direct(Lane *lane) {
    PyObject *commands = lane->last->commands;
    lane->last->sequence = asyncrt_lane_claim(lane->native, PyBytes_AS_STRING(commands), PyBytes_GET_SIZE(commands));
    lane->next = NULL;
    lane->in_flight++;
}

static bool is_plain(Work *work) { return work->plain && !asyncrt_uses_spoiled_memory(work); }

/* Returns the work that could start next, if it takes Python to start it. */
Work *asyncrt_start(Lane *lane) {
    long state = asyncrt_state(lane->scheduler);
    Work *work;
    if (!lane->native || lane->direct || state >= SUSPENDED) return NULL;
    while ((work = lane->next) && !work->blockers) {
        if (state != RUNNING || !is_plain(work) || !work->commands || !PyBytes_CheckExact(work->commands))
            return work;
        if (push(lane, work->commands)) continue;
        asyncrt_lane_hurry(lane->native); /* the ring is full */
        break;
    }
    return NULL;
}

void asyncrt_collect(Lane *lane, uint64_t spin_for) {
    struct asyncrt_lane *native = lane->native;
    if (!native) return;
    if (LOAD(native->counter->completed) < spin_for) {
        /* The GIL guards the forecast, since another thread's direct call may use this lane. */
        bool is_long = asyncrt_usual_wait(native);
        uint64_t since;
        Py_BEGIN_ALLOW_THREADS
        since = asyncrt_core.spin(native, spin_for, is_long);
        Py_END_ALLOW_THREADS
        if (since && !native->waiting_since && native->retired < spin_for) asyncrt_begin_wait(native, since);
    }
    uint32_t status = asyncrt_core.collect(native);
    if (status) lane->finished = native->retired;
    if (status & ASYNCRT_ATTENTION) lane->attention = true;
}

/* Returns the oldest work that has finished, if it takes Python to end it. A success must not
 * overtake the message of a failure, which may also be among what a kernel has damaged. */
static Work *retire(Lane *lane, uint64_t spin_for) {
    asyncrt_collect(lane, spin_for);
    for (Work *work; (work = lane->first) && work->sequence && work->sequence <= lane->finished;) {
        if (lane->attention || (lane->unread_from && lane->unread_from <= work->sequence) ||
            !lane->native || LOAD(lane->native->client->damaged))
            break;
        /* For good, or a finalizer that polls could end it while Python does. */
        if (!(work->plain = is_plain(work))) return work;
        asyncrt_end(work);
    }
    return NULL;
}

void asyncrt_advance_lane(Lane *lane, uint64_t spin_for) {
    Py_INCREF(lane); /* ending work runs finalizers */
    if (retire(lane, spin_for) || lane->attention || lane->closed || asyncrt_start(lane))
        asyncrt_mark_ready(lane);
    Py_DECREF(lane);
}

static PyObject *lane_retire(Lane *lane, PyObject *unused) { return asyncrt_or_none(retire(lane, 0)); }

static PyObject *lane_start(Lane *lane, PyObject *unused) { return asyncrt_or_none(asyncrt_start(lane)); }

static PyObject *lane_push(Lane *lane, PyObject *given) {
    PyObject *work, *commands;
    if (!PyArg_ParseTuple(given, "OS", &work, &commands)) return NULL;
    return PyBool_FromLong(lane->native && (Work *)work == lane->next && push(lane, commands));
}

/* Last first, so that the dispatcher cannot start one whose predecessor was dropped. */
static PyObject *lane_recall(Lane *lane, PyObject *engine_has_ended) {
    for (Work *work = lane->next ? lane->next->previous : lane->last; work; work = work->previous) {
        if (engine_has_ended != Py_True && !(lane->native && asyncrt_core.drop(lane->native, work->sequence)))
            break;
        work->sequence = 0;
        lane->next = work;
        if (!--lane->in_flight) lane->deadline = 0;
    }
    Py_RETURN_NONE;
}

static PyObject *lane_find(Lane *lane, PyObject *given) {
    uint64_t sequence = PyLong_AsUnsignedLongLongMask(given);
    for (Work *work = lane->first; work && work->sequence && work->sequence <= sequence; work = work->next)
        if (work->sequence == sequence) return Py_NewRef(work);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *lane_mark_ready(Lane *lane, PyObject *unused) {
    asyncrt_mark_ready(lane);
    Py_RETURN_NONE;
}

static PyObject *lane_start_clock(Lane *lane, PyObject *unused) {
    start_clock(lane);
    Py_RETURN_NONE;
}

static PyObject *lane_hurry(Lane *lane, PyObject *unused) {
    if (lane->native) asyncrt_lane_hurry(lane->native);
    Py_RETURN_NONE;
}

static PyObject *lane_disconnect(Lane *lane, PyObject *unused) {
    lane->native = NULL;
    lane->deadline = 0;
    Py_RETURN_NONE;
}

static PyObject *has_message_in_ring(Lane *lane, PyObject *unused) {
    return PyBool_FromLong(lane->native && asyncrt_ring_has_message_of(lane->native->client, lane->index));
}

static PyObject *next_sequence(Lane *lane, void *unused) {
    return PyLong_FromUnsignedLongLong(lane->native ? lane->native->submitted + 1 : 0);
}

static PyObject *is_idle(Lane *lane, void *unused) {
    return PyBool_FromLong(!lane->first && (!lane->native || lane->native->submitted == lane->native->retired));
}

static PyObject *new_lane(PyTypeObject *type, PyObject *given, PyObject *keywords) {
    Scheduler *scheduler;
    unsigned long long native;
    if (!PyArg_ParseTuple(given, "O!K", &asyncrt_scheduler_type, &scheduler, &native)) return NULL;
    Lane *lane = (Lane *)type->tp_alloc(type, 0);
    if (!lane) return NULL;
    lane->scheduler = (Scheduler *)Py_NewRef(scheduler);
    lane->native = (struct asyncrt_lane *)(uintptr_t)native;
    lane->index = (int)(lane->native - lane->native->client->lanes);
    return (PyObject *)lane;
}

/* Its work is not visited. So the collector sees that as reachable, and through it the lane. */
static int traverse_lane(Lane *lane, visitproc visit, void *arg) {
    Py_VISIT(lane->scheduler);
    return 0;
}

static void free_lane(Lane *lane) {
    PyObject_GC_UnTrack(lane);
    Py_XDECREF(lane->scheduler);
    Py_TYPE(lane)->tp_free(lane);
}

PyTypeObject asyncrt_lane_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "asyncrt._native.scheduler.Lane",
    .tp_basicsize = sizeof(Lane),
    .tp_flags = SUBCLASSED_WITH_GC,
    .tp_new = new_lane,
    .tp_dealloc = (destructor)free_lane,
    .tp_traverse = (traverseproc)traverse_lane,
    .tp_members = (PyMemberDef[]){
        MEMBER(Lane, scheduler, T_OBJECT, READONLY), MEMBER(Lane, index, T_INT, READONLY),
        MEMBER(Lane, first, T_OBJECT, READONLY), MEMBER(Lane, last, T_OBJECT, READONLY),
        MEMBER(Lane, next, T_OBJECT, READONLY), MEMBER(Lane, length, T_INT, READONLY),
        MEMBER(Lane, in_flight, T_INT, READONLY), MEMBER(Lane, finished, T_ULONGLONG, READONLY),
        MEMBER(Lane, unread_from, T_ULONGLONG, 0), MEMBER(Lane, deadline, T_ULONGLONG, 0),
        MEMBER(Lane, attention, T_BOOL, 0), MEMBER(Lane, closed, T_BOOL, 0),
        MEMBER(Lane, plain, T_BOOL, 0), MEMBER(Lane, direct, T_BOOL, 0), {0}},
    .tp_getset = (PyGetSetDef[]){GETTER("next_sequence", next_sequence, 0), GETTER("is_idle", is_idle, 0), {0}},
    .tp_methods = (PyMethodDef[]){
        METHOD("retire", lane_retire, METH_NOARGS), METHOD("start", lane_start, METH_NOARGS),
        METHOD("push", lane_push, METH_VARARGS), METHOD("recall", lane_recall, METH_O),
        METHOD("find", lane_find, METH_O), METHOD("mark_ready", lane_mark_ready, METH_NOARGS),
        METHOD("start_clock", lane_start_clock, METH_NOARGS), METHOD("hurry", lane_hurry, METH_NOARGS),
        METHOD("disconnect", lane_disconnect, METH_NOARGS),
        METHOD("has_message_in_ring", has_message_in_ring, METH_NOARGS), {0}},
};
