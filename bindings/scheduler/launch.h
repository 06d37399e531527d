/* What the fast paths of Queue.launch, Queue.replay and Kernel.__call__ share. */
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

/* Which options each takes, as bits. */
enum {
    GEOMETRY_OPTIONS = (1 << GEOMETRY_COUNT) - 1,
    REPLAY_OPTIONS = 1 << TIMEOUT | 1 << AFTER_OPTION | 1 << IDEMPOTENT,
    LAUNCH_OPTIONS = GEOMETRY_OPTIONS | REPLAY_OPTIONS | 1 << READS_OPTION | 1 << WRITES_OPTION,
    CALL_OPTIONS = GEOMETRY_OPTIONS | 1 << STREAM
};
bool asyncrt_read_options(PyObject *keywords, PyObject *const *values, PyObject **options, unsigned allowed);

/* The lane of a queue, or NULL. */
Lane *asyncrt_lane_of(PyObject *queue);
bool asyncrt_takes_plain_work(Lane *lane);
/* Gives work its timeout=, idempotent= and, as its last links, after=. False if that takes Python. */
bool asyncrt_apply_options(Work *work, Scheduler *scheduler, PyObject **options);
/* For work that was just submitted: its handle, of the launcher's class. `kernel` may be NULL. */
PyObject *asyncrt_finish_launch(Wrapper *launcher, Work *work, PyObject *kernel);

static inline bool asyncrt_lacks_lock(Lane *lane) {
    return lane->scheduler->blocking && asyncrt_lock_holder() != PyThread_get_thread_ident();
}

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
