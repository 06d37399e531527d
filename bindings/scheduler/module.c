/* The module asyncrt._native.scheduler. */
#include "scheduler.h"

struct asyncrt_core asyncrt_core;

static PyObject *bind_core(PyObject *module, PyObject *given) {
    unsigned long long spin, collect, drop;
    if (!PyArg_ParseTuple(given, "KKK", &spin, &collect, &drop)) return NULL;
    asyncrt_core.spin = (__typeof__(asyncrt_core.spin))(uintptr_t)spin;
    asyncrt_core.collect = (__typeof__(asyncrt_core.collect))(uintptr_t)collect;
    asyncrt_core.drop = (__typeof__(asyncrt_core.drop))(uintptr_t)drop;
    Py_RETURN_NONE;
}

static PyObject *note_main_thread(PyObject *module, PyObject *identifier) {
    asyncrt_note_main_thread(PyLong_AsUnsignedLong(identifier));
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *next_number(PyObject *module, PyObject *unused) {
    return PyLong_FromUnsignedLongLong(asyncrt_next_number());
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "asyncrt._native.scheduler",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){METHOD("bind_core", bind_core, METH_VARARGS),
                                 METHOD("note_main_thread", note_main_thread, METH_O),
                                 METHOD("next_number", next_number, METH_NOARGS),
                                 METHOD("locked", asyncrt_locked, METH_FASTCALL),
                                 METHOD("unlocked", asyncrt_unlocked, METH_FASTCALL),
                                 METHOD("holds_lock", asyncrt_holds_lock, METH_NOARGS),
                                 METHOD("holds_up_ctrl_c", asyncrt_holds_up_ctrl_c, METH_NOARGS),
                                 METHOD("describe_arrays", asyncrt_describe_arrays, METH_VARARGS),
                                 METHOD("admit_arrays", asyncrt_admit_arrays, METH_VARARGS),
                                 METHOD("current_stream", asyncrt_current_stream, METH_VARARGS),
                                 METHOD("speed_up_calls", asyncrt_speed_up_calls, METH_VARARGS),
                                 METHOD("sort_messages", asyncrt_sort_messages, METH_O), {0}},
};

PyMODINIT_FUNC PyInit_scheduler(void) {
    PyTypeObject *types[] = {&asyncrt_contents_type, &asyncrt_allocation_type, &asyncrt_work_type,
                             &asyncrt_handle_type,   &asyncrt_lane_type,       &asyncrt_scheduler_type,
                             &asyncrt_plan_type,     &asyncrt_launcher_type,   &asyncrt_deferrer_type,
                             &asyncrt_exclusive_type, &asyncrt_streams_type,    &asyncrt_callable_type,
                             &asyncrt_waiter_type,    &asyncrt_replayer_type};
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < Py_ARRAY_LENGTH(types); i++)
        if (PyModule_AddType(module, types[i])) Py_CLEAR(module);
    if (module && (PyModule_AddIntMacro(module, OTHER) || PyModule_AddIntMacro(module, SIGNED) ||
                   PyModule_AddIntMacro(module, UNSIGNED) || PyModule_AddIntMacro(module, FLOATING) ||
                   PyModule_AddIntMacro(module, POINTER)))
        Py_CLEAR(module);
    return module;
}
