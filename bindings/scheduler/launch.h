/* What the fast paths of Queue.launch and of Kernel.__call__ share. */
#ifndef ASYNCRT_LAUNCH_H
#define ASYNCRT_LAUNCH_H

#include "scheduler.h"

enum { KERNEL_TYPE = 1, WORK_TYPE, LAUNCH_TYPE };
enum { TIMEOUT = GEOMETRY_COUNT, AFTER_OPTION, READS_OPTION, WRITES_OPTION, IDEMPOTENT, STREAM, OPTION_COUNT };

/* The base of Kernel. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *_plan, *_streams;
} Callable;

/* Both take the geometry. Of the other options, each takes those from `first` to `last`. */
bool asyncrt_read_options(PyObject *keywords, PyObject *const *values, PyObject **options, int first, int last);

static inline PyTypeObject *class_of(Wrapper *launcher, int which) {
    return (PyTypeObject *)PyTuple_GET_ITEM(launcher->settings, which);
}

static inline void note_caller(Work *work) {
    PyFrameObject *caller = PyEval_GetFrame();
    if (!caller) return;
    work->code = (PyObject *)PyFrame_GetCode(caller);
    work->instruction = PyFrame_GetLasti(caller);
}

static inline Streams *as_streams(PyObject *object) {
    return asyncrt_is_set(object) && PyObject_TypeCheck(object, &asyncrt_streams_type) ? (Streams *)object : NULL;
}

#endif
