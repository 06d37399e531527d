/* Memory as the scheduler sees it: where it is, and which unfinished work uses it. */
#include "scheduler.h"

bool asyncrt_is_span(PyObject *object) {
    return PyTuple_Check(object) && PyTuple_GET_SIZE(object) == 3 &&
           PyObject_TypeCheck(PyTuple_GET_ITEM(object, 0), &asyncrt_allocation_type) &&
           asyncrt_allocation_of(object)->contents;
}

bool asyncrt_uses_spoiled_memory(Work *work) {
    for (struct link *link = work->links; link < work->links + work->link_count; link++)
        if (link->need <= WRITES && asyncrt_is_set(asyncrt_allocation_of(link->needed)->contents->spoils))
            return true;
    return false;
}

static int traverse_contents(Contents *contents, visitproc visit, void *arg) {
    Py_VISIT(contents->spoils);
    return 0;
}

static int clear_contents(Contents *contents) {
    Py_CLEAR(contents->spoils);
    return 0;
}

static void free_contents(Contents *contents) {
    PyObject_GC_UnTrack(contents);
    if (contents->weak_references) PyObject_ClearWeakRefs((PyObject *)contents);
    clear_contents(contents);
    Py_TYPE(contents)->tp_free(contents);
}

static PyObject *oldest_user(Contents *contents, void *unused) {
    return asyncrt_or_none(contents->users.first ? contents->users.first->work : NULL);
}

static PyObject *newest_user(Contents *contents, void *unused) {
    return asyncrt_or_none(contents->users.last ? contents->users.last->work : NULL);
}

static PyObject *writer_of(Contents *contents, PyObject *given) {
    long long start, end;
    if (!PyArg_ParseTuple(given, "LL", &start, &end)) return NULL;
    for (struct link *link = contents->users.first; link && start < end; link = link->next) {
        long long low = PyLong_AsLongLong(PyTuple_GET_ITEM(link->needed, 1));
        long long high = PyLong_AsLongLong(PyTuple_GET_ITEM(link->needed, 2));
        if (link->need == WRITES && low < high && low < end && start < high) return Py_NewRef(link->work);
    }
    Py_RETURN_NONE;
}

PyTypeObject asyncrt_contents_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "asyncrt._native.scheduler.Contents",
    .tp_basicsize = sizeof(Contents),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)free_contents,
    .tp_traverse = (traverseproc)traverse_contents,
    .tp_clear = (inquiry)clear_contents,
    .tp_weaklistoffset = offsetof(Contents, weak_references),
    .tp_members = (PyMemberDef[]){MEMBER(Contents, spoils, T_OBJECT, 0), {0}},
    .tp_getset = (PyGetSetDef[]){GETTER("oldest_user", oldest_user, 0),
                                 GETTER("newest_user", newest_user, 0), {0}},
    .tp_methods = (PyMethodDef[]){METHOD("writer_of", writer_of, METH_VARARGS), {0}},
};

static int init_allocation(Allocation *allocation, PyObject *given, PyObject *keywords) {
    PyObject *contents;
    if (!PyArg_ParseTuple(given, "KO!", &allocation->address, &asyncrt_contents_type, &contents))
        return -1;
    if (!allocation->contents) allocation->contents = (Contents *)Py_NewRef(contents);
    return 0;
}

static int traverse_allocation(Allocation *allocation, visitproc visit, void *arg) {
    Py_VISIT(allocation->owner);
    Py_VISIT(allocation->keeps);
    Py_VISIT(allocation->contents);
    return 0;
}

static int clear_allocation(Allocation *allocation) {
    Py_CLEAR(allocation->owner);
    Py_CLEAR(allocation->keeps);
    return 0;
}

static void free_allocation(Allocation *allocation) {
    PyObject_GC_UnTrack(allocation);
    clear_allocation(allocation);
    Py_XDECREF(allocation->contents);
    Py_TYPE(allocation)->tp_free(allocation);
}

PyTypeObject asyncrt_allocation_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "asyncrt._native.scheduler.Allocation",
    .tp_basicsize = sizeof(Allocation),
    .tp_flags = SUBCLASSED_WITH_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)init_allocation,
    .tp_dealloc = (destructor)free_allocation,
    .tp_traverse = (traverseproc)traverse_allocation,
    .tp_clear = (inquiry)clear_allocation,
    .tp_members = (PyMemberDef[]){MEMBER(Allocation, address, T_ULONGLONG, 0),
                                  MEMBER(Allocation, owner, T_OBJECT, 0), MEMBER(Allocation, keeps, T_OBJECT, 0),
                                  MEMBER(Allocation, contents, T_OBJECT, READONLY),
                                  MEMBER(Allocation, readonly, T_BOOL, 0), {0}},
};
