/* The scheduler's state, and each change to it. asyncrt/_scheduler/scheduler.py has the rules, and
 * calls these for every operation. An ordinary launch needs no rule, so it never leaves C.
 *
 * All of it is about Python objects, so it is written against Python's C API and not through cffi.
 * The lists are intrusive: no change of state allocates, and so none can fail halfway.
 * asyncrt/_scheduler/native.pyi describes what Python sees. */
#ifndef ASYNCRT_SCHEDULER_H
#define ASYNCRT_SCHEDULER_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include "core/client.h"

#define METHOD(name, function, flags) {name, (PyCFunction)(void (*)(void))function, flags, NULL}
#define MEMBER(type, name, kind, flags) {#name, kind, offsetof(type, name), flags, NULL}
#define GETTER(name, function, closure) {name, (getter)function, NULL, NULL, (void *)(closure)}
#define SUBCLASSED_WITH_GC (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC)
#define NO_TIMEOUT (-1.0)

typedef struct Work Work;
typedef struct Lane Lane;
typedef struct Scheduler Scheduler;

/* `State` in Python has these values. Up to SUSPENDED, the device takes work. */
enum state { RUNNING, CATCHING_UP, SUSPENDED };

struct list {
    struct link *first, *last;
};

/* Something that work needs: a span that it reads or writes, or earlier work. Until the work ends,
 * the link is in the span's list of users, or the earlier work's list of dependants. */
enum need { READS, WRITES, AFTER };
struct link {
    struct link *previous, *next;
    struct list *list;
    Work *work;
    PyObject *needed;
    enum need need;
};

typedef struct {
    PyObject_HEAD
    struct list users; /* in the order of submission */
    PyObject *spoils, *weak_references;
} Contents;

typedef struct {
    PyObject_HEAD
    unsigned long long address;
    PyObject *owner;
    Contents *contents;
} Allocation;

struct Work {
    PyObject_HEAD
    Work *previous, *next; /* in its lane; once it has ended, `next` is among those to wake */
    Scheduler *scheduler;
    Lane *lane;
    PyObject *commands, *function, *code, *failure, *waiters;
    struct link *links;
    struct list dependants;
    unsigned long long number, sequence;
    double timeout;
    int link_count, instruction, blockers, awaiting, handles;
    char done, plain, internal;
};

typedef struct {
    PyObject_HEAD
    Work *_work;
} Handle;

struct Lane {
    PyObject_HEAD
    Scheduler *scheduler;
    struct asyncrt_lane *native; /* NULL once no engine will run anything more */
    Work *first, *last;          /* the lane owns these, and all between */
    Work *next;                  /* the first that is not in flight */
    Lane *next_ready;
    unsigned long long finished, unread_from, deadline;
    int index, length, in_flight;
    char ready, attention, closed, plain;
};

struct Scheduler {
    PyObject_HEAD
    struct asyncrt_client *client;
    PyObject *state, *lanes;
    /* The agenda: what Python has still to follow up. It owns the lanes and the work to wake. */
    Lane *first_ready, *last_ready;
    Work *first_to_wake, *last_to_wake;
    struct list doomed; /* links to work that has failed */
    unsigned long thread;
    Py_ssize_t pending, completed, failed, max_pending;
    double timeout;
    char released_work;
    char owes_knock; /* the watcher was left asleep, and must be woken before any task sleeps */
};

extern PyTypeObject asyncrt_contents_type, asyncrt_allocation_type, asyncrt_work_type,
    asyncrt_handle_type, asyncrt_lane_type, asyncrt_scheduler_type, asyncrt_plan_type,
    asyncrt_launcher_type, asyncrt_deferrer_type;

/* Functions of the core, which is another extension. */
extern struct asyncrt_core {
    uint32_t (*await_lane)(struct asyncrt_lane *lane, uint64_t sequence);
    bool (*drop)(struct asyncrt_lane *lane, uint64_t sequence);
} asyncrt_core;

static inline PyObject *asyncrt_or_none(void *object) {
    return Py_NewRef(object ? (PyObject *)object : Py_None);
}

static inline bool asyncrt_is_set(PyObject *member) { return member && member != Py_None; }

static inline long asyncrt_state(Scheduler *scheduler) { return PyLong_AsLong(scheduler->state); }

/* A span is a tuple: the allocation, the start and the end. */
static inline Allocation *asyncrt_allocation_of(PyObject *span) {
    return (Allocation *)PyTuple_GET_ITEM(span, 0);
}

/* memory.c */
bool asyncrt_is_span(PyObject *object);
bool asyncrt_uses_spoiled_memory(Work *work);

/* work.c */
uint64_t asyncrt_next_number(void);
void asyncrt_link(struct list *list, struct link *link);
void asyncrt_unlink(struct link *link);
bool asyncrt_reserve_links(Work *work, Py_ssize_t more);
void asyncrt_add_link(Work *work, enum need need, PyObject *needed);
void asyncrt_drop_links(Work *work);
PyObject *asyncrt_new_handle(PyTypeObject *type, Work *work);

/* lane.c */
void asyncrt_enqueue(Lane *lane, Work *work, Work *ahead_of);
void asyncrt_dequeue(Work *work);
Work *asyncrt_start(Lane *lane);
void asyncrt_collect(Lane *lane, uint64_t spin_for);
void asyncrt_mark_ready(Lane *lane);
/* Retires and starts what is plain, and leaves the lane on the agenda for anything else. */
void asyncrt_advance_lane(Lane *lane, uint64_t spin_for);

/* scheduler.c */
void asyncrt_submit(Scheduler *scheduler, Lane *lane, Work *work, Work *ahead_of);
void asyncrt_end(Work *work);
/* Calls `advance` in Python if there is anything on the agenda. False with an exception. */
bool asyncrt_follow_up(Scheduler *scheduler);

/* plan.c */
enum kind { OTHER, SIGNED, UNSIGNED, FLOATING, POINTER };
enum { GRID, BLOCK, THREADS, SHARED_BYTES, GEOMETRY_COUNT };
/* Fills in the work of a launch. False if that takes Python, or else with an exception. */
bool asyncrt_plan_launch(PyObject *plan, Scheduler *scheduler, Work *work, PyObject *const *arguments,
                         Py_ssize_t count, PyObject *const *geometry, PyObject *reads, PyObject *writes);

/* wrapper.c: a function in C that stands in for one in Python, also as a method. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *attributes, *function, *weak_references;
    PyObject *settings; /* the constructor's arguments */
} Wrapper;
extern PyTypeObject asyncrt_wrapper_type;
PyObject *asyncrt_new_wrapper(PyTypeObject *type, PyObject *settings, vectorcallfunc call);
#define WRAPPER_TYPE(name, new)                                                              \
    {PyVarObject_HEAD_INIT(NULL, 0).tp_name = "asyncrt._native.scheduler." name,             \
     .tp_base = &asyncrt_wrapper_type, .tp_flags = Py_TPFLAGS_DEFAULT, .tp_new = new}

/* interrupts.c */
void asyncrt_note_main_thread(unsigned long thread);

/* messages.c */
PyObject *asyncrt_sort_messages(PyObject *module, PyObject *taken);
bool asyncrt_ring_has_message_of(struct asyncrt_client *client, int lane);

#endif
