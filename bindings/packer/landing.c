/* The end of an await on the hot path. It does what Lane.retire would, for the commonest case. */
#include "packer.h"

/* Whether retiring this work is all that its end calls for. */
static bool is_alone(PyObject *work, PyObject *lane) {
    PyObject *runtime = FIELD(lane, LANE_RUNTIME);
    return IS_A(work, WORK) && FIELD(work, WORK_PLAIN) == Py_True &&
           FIELD(work, WORK_PARKED) == Py_None && PyObject_Size(FIELD(lane, LANE_FLIGHT)) == 1 &&
           FIELD(lane, LANE_TIMED) == Py_False && asyncrt_is_unhindered(lane) &&
           FIELD(runtime, RUNTIME_UNTIDY) == Py_False;
}

PyObject *asyncrt_land(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    if (count != 3 || !IS_A(given[1], LANE))
        return PyErr_Format(PyExc_TypeError, "land() takes work, its lane and its sequence number");
    PyObject *work = given[0], *lane = given[1], *runtime = FIELD(lane, LANE_RUNTIME);
    struct asyncrt_lane *native = PyLong_AsVoidPtr(FIELD(lane, LANE_ADDRESS));
    uint64_t sequence = PyLong_AsUnsignedLongLong(given[2]);
    bool alone = is_alone(work, lane); /* asked before the spin, where it costs no latency */
    PyThreadState *state = LOAD(native->counter->completed) < sequence ? PyEval_SaveThread() : NULL;
    uint32_t status = asyncrt_bound.await_lane(native, sequence);
    if (state) PyEval_RestoreThread(state);
    if (status != 1 || !alone) return PyLong_FromUnsignedLong(status);

    PyObject *popped = PyObject_CallOneArg(asyncrt_bound.pop, FIELD(lane, LANE_FLIGHT));
    if (!popped) return NULL;
    Py_DECREF(popped);
    Py_SETREF(FIELD(work, WORK_DONE), Py_NewRef(Py_True));
    Py_SETREF(FIELD(work, WORK_SEQUENCE), Py_NewRef(asyncrt_bound.zero));
    if (!asyncrt_add(&FIELD(runtime, RUNTIME_PENDING), -1) ||
        !asyncrt_add(&FIELD(runtime, RUNTIME_COMPLETED), 1))
        return NULL;
    Py_SETREF(FIELD(work, WORK_HELD), Py_NewRef(Py_None)); /* last, since finalizers may run */
    Py_RETURN_NONE;
}
