/* Deferrer(function, defers, instead_of_none) calls the function with Ctrl-C put off until it
 * returns, or, if `defers` is false, let through again. If one was put off and the result is None,
 * `instead_of_none`, where there is one, is called for another result.
 *
 * Python raises KeyboardInterrupt between any two steps of the main thread, and has no way to put
 * that off. Blocking the signal is no way either, since another thread would take it. So for the
 * length of the call SIGINT has a handler that only takes note. Python's own table of handlers is
 * left alone, for event loops compare it with what they installed. */
#include "scheduler.h"

static unsigned long main_thread;
static int deferring, interrupted;
static struct sigaction usual;

static void deliver(void) {
    if (SWAP(interrupted, 0)) raise(SIGINT);
}

static void take_note(int number) {
    (void)SWAP(interrupted, 1);
    if (!LOAD(deferring)) deliver(); /* another thread came here just as the call ended */
}

static void set_deferring(bool wanted) {
    struct sigaction found;
    if (wanted) {
        (void)SWAP(deferring, 1);
        sigaction(SIGINT, &(struct sigaction){.sa_handler = take_note, .sa_flags = SA_RESTART}, &usual);
        return;
    }
    sigaction(SIGINT, &usual, &found);
    if (found.sa_handler != take_note) sigaction(SIGINT, &found, NULL); /* the function chose one */
    (void)SWAP(deferring, 0);
    deliver();
}

static void after_fork(void) {
    main_thread = PyThread_get_thread_ident();
    interrupted = 0;
    asyncrt_reset_lock_after_fork();
    if (deferring) set_deferring(false);
}

void asyncrt_note_main_thread(unsigned long thread) {
    if (!main_thread) pthread_atfork(NULL, NULL, after_fork);
    main_thread = thread;
}

static PyObject *call(PyObject *self, PyObject *const *given, size_t flags, PyObject *names) {
    Wrapper *wrapper = (Wrapper *)self;
    bool defers = PyTuple_GET_ITEM(wrapper->settings, 1) == Py_True;
    if (PyThread_get_thread_ident() != main_thread || deferring == defers)
        return PyObject_Vectorcall(wrapper->function, given, flags, names);
    set_deferring(defers);
    PyObject *type = NULL, *earlier = NULL, *traceback = NULL;
    if (defers && PyErr_CheckSignals()) PyErr_Fetch(&type, &earlier, &traceback); /* just before */
    PyObject *result = PyObject_Vectorcall(wrapper->function, given, flags, names);
    if (result == Py_None && (type || LOAD(interrupted))) {
        PyObject *instead_of_none = PyTuple_GET_ITEM(wrapper->settings, 2);
        if (instead_of_none != Py_None) Py_SETREF(result, PyObject_CallNoArgs(instead_of_none));
    }
    if (deferring == defers) set_deferring(!defers); /* unless it has forked */
    if (type && PyErr_GivenExceptionMatches(type, PyExc_KeyboardInterrupt)) {
        /* As a signal again: raised here, it would replace what a coroutine has just yielded. */
        PyErr_SetInterrupt();
        Py_DECREF(type);
        Py_XDECREF(earlier);
        Py_XDECREF(traceback);
    } else if (type) {
        Py_CLEAR(result);
        PyErr_Restore(type, earlier, traceback);
    }
    return result;
}

static PyObject *new_deferrer(PyTypeObject *type, PyObject *given, PyObject *keywords) {
    PyObject *function, *defers, *instead_of_none;
    if (!PyArg_ParseTuple(given, "OO!O", &function, &PyBool_Type, &defers, &instead_of_none)) return NULL;
    return asyncrt_new_wrapper(type, given, call);
}

PyTypeObject asyncrt_deferrer_type = WRAPPER_TYPE("Deferrer", new_deferrer);
