/* Keeps an ordinary launch from Python's garbage collector while it waits in a backlog. It cannot
 * be garbage there, and every collection would visit it, so each launch would cost more the more
 * were pending. Whatever takes work from a backlog reveals it, since it may later be in a cycle. */
#include "packer.h"

/* The launch's own tuple of arguments, if it has one. The empty tuple is everybody's. */
static PyObject *arguments_of(PyObject *work) {
    PyObject *held = FIELD(work, WORK_HELD);
    return PyTuple_CheckExact(held) && PyTuple_GET_SIZE(held) ? held : NULL;
}

PyObject *asyncrt_hide(PyObject *module, PyObject *work) {
    if (!IS_A(work, WORK) || FIELD(work, WORK_PLAIN) != Py_True) Py_RETURN_NONE;
    PyObject *arguments = arguments_of(work);
    PyObject_GC_UnTrack(work);
    if (arguments) PyObject_GC_UnTrack(arguments);
    Py_RETURN_NONE;
}

PyObject *asyncrt_reveal(PyObject *module, PyObject *work) {
    if (!IS_A(work, WORK) || PyObject_GC_IsTracked(work)) Py_RETURN_NONE;
    PyObject *arguments = arguments_of(work);
    PyObject_GC_Track(work);
    if (arguments && !PyObject_GC_IsTracked(arguments)) PyObject_GC_Track(arguments);
    Py_RETURN_NONE;
}
