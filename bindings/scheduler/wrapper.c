/* The base of the types that stand in for a Python function. It binds as a method does, and has a
 * __dict__ for functools.update_wrapper. */
#include "scheduler.h"

PyObject *asyncrt_new_wrapper(PyTypeObject *type, PyObject *settings, vectorcallfunc call) {
    Wrapper *wrapper = (Wrapper *)type->tp_alloc(type, 0);
    if (!wrapper) return NULL;
    wrapper->call = call;
    wrapper->settings = Py_NewRef(settings);
    wrapper->function = PyTuple_GET_ITEM(settings, 0);
    return (PyObject *)wrapper;
}

static PyObject *bind_method(PyObject *self, PyObject *instance, PyObject *type) {
    return asyncrt_is_set(instance) ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static int traverse_wrapper(Wrapper *wrapper, visitproc visit, void *arg) {
    Py_VISIT(wrapper->attributes);
    Py_VISIT(wrapper->settings);
    return 0;
}

static void free_wrapper(Wrapper *wrapper) {
    PyObject_GC_UnTrack(wrapper);
    if (wrapper->weak_references) PyObject_ClearWeakRefs((PyObject *)wrapper);
    Py_XDECREF(wrapper->attributes);
    Py_XDECREF(wrapper->settings);
    Py_TYPE(wrapper)->tp_free(wrapper);
}

PyTypeObject asyncrt_wrapper_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "asyncrt._native.scheduler.Wrapper",
    .tp_basicsize = sizeof(Wrapper),
    .tp_flags = SUBCLASSED_WITH_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_dealloc = (destructor)free_wrapper,
    .tp_traverse = (traverseproc)traverse_wrapper,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Wrapper, call),
    .tp_descr_get = bind_method,
    .tp_dictoffset = offsetof(Wrapper, attributes),
    .tp_weaklistoffset = offsetof(Wrapper, weak_references),
    .tp_getset = (PyGetSetDef[]){{"__dict__", PyObject_GenericGetDict, NULL, NULL, NULL}, {0}},
};
