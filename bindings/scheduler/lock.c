/* The lock under which threads use blocking devices. Its holder is, for that time, their loop.
 *
 * All of them share it, so that one's work can follow another's. Its state changes only with the
 * GIL held, so taking it costs nothing unless another thread has it. Waiters get it in turn: a
 * thread that launches without pause must not keep out the one that enforces timeouts.
 *
 * It is only ever held around a call, from C, so Ctrl-C cannot leave it locked. */
#include "scheduler.h"

struct waiter {
    struct waiter *next;
    unsigned long thread;
    uint32_t granted;
};

/* Under SA_RESTART, Ctrl-C ends only a sleep that has a limit. */
#define LONGEST_SLEEP (3600 * 1000 * MILLISECONDS)

static unsigned long holder;
static struct waiter *waiters;
static bool awaited_by_ctrl_c; /* since the holder took it */

unsigned long asyncrt_lock_holder(void) { return holder; }

static void release(void) {
    struct waiter *first = waiters;
    holder = first ? first->thread : 0;
    awaited_by_ctrl_c = false;
    if (!first) return;
    waiters = first->next;
    STORE(first->granted, 1); /* it cannot return without the GIL, so its stack is still there */
    asyncrt_wake(&first->granted);
}

static struct waiter **place_of(struct waiter *waiter) {
    struct waiter **place = &waiters;
    while (*place != waiter) place = &(*place)->next;
    return place;
}

/* False if a signal's handler raised. */
static bool acquire(void) {
    unsigned long thread = PyThread_get_thread_ident();
    /* Python stops the other threads wherever they are before it runs the last finalizers. */
    if (holder && !Py_IsInitialized()) asyncrt_reset_lock_after_fork();
    while (holder) {
        struct waiter waiter = {.thread = thread};
        *place_of(NULL) = &waiter;
        Py_BEGIN_ALLOW_THREADS
        asyncrt_sleep_on(&waiter.granted, 0, LONGEST_SLEEP);
        Py_END_ALLOW_THREADS
        if (waiter.granted) return true;
        *place_of(&waiter) = waiter.next; /* first, since the handler may want the lock too */
        if (PyErr_CheckSignals()) {
            awaited_by_ctrl_c |= holder && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
            return false;
        }
    }
    holder = thread;
    return true;
}

/* Whatever has been raised, or is raised meanwhile, unwinds through code that needs the lock. */
static bool reacquire(void) {
    PyObject *type, *error, *traceback;
    awaited_by_ctrl_c |= holder && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
    PyErr_Fetch(&type, &error, &traceback);
    while (!acquire()) {
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
        PyErr_Fetch(&type, &error, &traceback);
    }
    PyErr_Restore(type, error, traceback);
    return !type;
}

PyObject *asyncrt_call_locked(vectorcallfunc call, PyObject *function, PyObject *const *given, size_t flags,
                              PyObject *names) {
    if (holder == PyThread_get_thread_ident()) return call(function, given, flags, names);
    if (!acquire()) return NULL;
    PyObject *result = call(function, given, flags, names);
    release();
    return result;
}

PyObject *asyncrt_locked(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    if (!count) return PyErr_Format(PyExc_TypeError, "locked() takes a function");
    return asyncrt_call_locked(PyObject_Vectorcall, given[0], given + 1, count - 1, NULL);
}

PyObject *asyncrt_unlocked(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    if (!count || holder != PyThread_get_thread_ident())
        return PyErr_Format(PyExc_RuntimeError, "unlocked() takes a function, with the lock held");
    release();
    PyObject *result = PyObject_Vectorcall(given[0], given + 1, count - 1, NULL);
    if (!reacquire()) Py_CLEAR(result);
    return result;
}

PyObject *asyncrt_holds_lock(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(holder == PyThread_get_thread_ident());
}

PyObject *asyncrt_holds_up_ctrl_c(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(awaited_by_ctrl_c);
}

void asyncrt_reset_lock_after_fork(void) {
    awaited_by_ctrl_c = false;
    waiters = NULL;
    if (holder != PyThread_get_thread_ident()) holder = 0;
}

/* Exclusive(method, find) calls the method with the lock held if `find(self)`, which gives a
 * scheduler, is a blocking device's. */
static PyObject *call(PyObject *self, PyObject *const *given, size_t flags, PyObject *names) {
    Wrapper *wrapper = (Wrapper *)self;
    bool blocking = false;
    if (PyVectorcall_NARGS(flags)) {
        PyObject *found = PyObject_CallOneArg(PyTuple_GET_ITEM(wrapper->settings, 1), given[0]);
        if (!found) return NULL;
        blocking = PyObject_TypeCheck(found, &asyncrt_scheduler_type) && ((Scheduler *)found)->blocking;
        Py_DECREF(found);
    }
    return blocking ? asyncrt_call_locked(PyObject_Vectorcall, wrapper->function, given, flags, names)
                    : PyObject_Vectorcall(wrapper->function, given, flags, names);
}

static PyObject *new_exclusive(PyTypeObject *type, PyObject *given, PyObject *keywords) {
    PyObject *method, *find;
    return PyArg_ParseTuple(given, "OO", &method, &find) ? asyncrt_new_wrapper(type, given, call) : NULL;
}

PyTypeObject asyncrt_exclusive_type = WRAPPER_TYPE("Exclusive", new_exclusive);
