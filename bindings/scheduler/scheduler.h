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
typedef struct Streams Streams;

/* `State` in Python has these values. Up to SUSPENDED, the device takes work. */
enum state { RUNNING, CATCHING_UP, SUSPENDED };

struct list {
    struct link *first, *last;
};

/* Something that work needs: a span that it reads or writes, earlier work, or any object to keep
 * alive. Until the work ends, the link is in the span's list of users, or the earlier work's list of
 * dependants. */
enum need { READS, WRITES, AFTER, KEEPS };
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
    PyObject *owner, *keeps;
    Contents *contents;
    char readonly;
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
    char done, plain, internal, idempotent;
};

typedef struct {
    PyObject_HEAD
    Work *_work;
    PyObject *_kernel; /* of a launch */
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
    /* For direct calls: whether it is for them, whether a thread is making one, and their stream. */
    char direct, issuing;
    uint64_t stream;
};

struct Scheduler {
    PyObject_HEAD
    struct asyncrt_client *client;
    PyObject *state, *lanes;
    PyObject *streams; /* a `Streams`, if the engine shares this process's */
    /* The agenda: what Python has still to follow up. It owns the lanes and the work to wake. */
    Lane *first_ready, *last_ready;
    Work *first_to_wake, *last_to_wake;
    struct list doomed; /* links to work that has failed */
    unsigned long thread; /* of its event loop, unless it is `blocking` */
    char blocking;
    Py_ssize_t pending, completed, failed, max_pending;
    Py_ssize_t injections;
    double timeout;
    char released_work;
    char advancing; /* Python is following up on the agenda, or making a change that adds to it */
    char owes_knock; /* the watcher was left asleep, and must be woken before any task sleeps */
};

struct Streams {
    PyObject_HEAD
    PyObject *settings; /* the constructor's arguments, from which the objects up to `exported` are borrowed */
    Scheduler *scheduler;
    PyObject *lanes;
    PyObject *pooled; /* PyTorch's streams that last for ever, by their handles */
    Contents *contents; /* of all other libraries' memory */
    PyTypeObject *borrowed_type, *span_type;
    PyObject *exported; /* a tuple: the start and the end of each range where our own exports lie */
    const struct asyncrt_backend *backend;
    const uint64_t *functions;
    int device_type, device_id; /* DLPack's */
    unsigned long long calls, settled_at;
    char has_failures;
};

/* What the arrays among one launch's arguments have in common. */
struct borrowing {
    Streams *streams; /* NULL if none can be taken */
    bool direct, has_tensors;
    const struct library *library; /* of the last, and NULL if there was none */
    void *stream;                  /* their libraries' current one */
};

struct array {
    uint64_t address, bytes, element;
    PyObject *owner; /* a new reference to what keeps the memory; a direct call's tensor needs none */
    bool is_tensor;  /* PyTorch's */
};

extern PyTypeObject asyncrt_contents_type, asyncrt_allocation_type, asyncrt_work_type,
    asyncrt_handle_type, asyncrt_lane_type, asyncrt_scheduler_type, asyncrt_plan_type,
    asyncrt_launcher_type, asyncrt_deferrer_type, asyncrt_exclusive_type, asyncrt_streams_type,
    asyncrt_callable_type, asyncrt_waiter_type, asyncrt_replayer_type;

/* Functions of the core, which is another extension. */
extern struct asyncrt_core {
    uint64_t (*spin)(struct asyncrt_lane *lane, uint64_t sequence, bool is_long);
    uint32_t (*collect)(struct asyncrt_lane *lane);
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
/* Puts the lane's last work in flight, for its caller to hand to the driver. */
void asyncrt_push_direct(Lane *lane);
void asyncrt_collect(Lane *lane, uint64_t spin_for);
void asyncrt_mark_ready(Lane *lane);
/* Retires and starts what is plain, and leaves the lane on the agenda for anything else. */
void asyncrt_advance_lane(Lane *lane, uint64_t spin_for);

/* scheduler.c */
void asyncrt_submit(Scheduler *scheduler, Lane *lane, Work *work, Work *ahead_of);
void asyncrt_end(Work *work);
/* Calls `advance` in Python if there is anything on the agenda. False with an exception. */
bool asyncrt_follow_up(Scheduler *scheduler);
/* The same from any thread: one that is not the scheduler's leaves that to the signal task. */
bool asyncrt_follow_up_anywhere(Scheduler *scheduler);
void asyncrt_alert(Scheduler *scheduler);

/* arrays.c. The first two fail if that takes Python, or else with an exception. */
bool asyncrt_read_array(struct borrowing *from, PyObject *value, struct array *array);
PyObject *asyncrt_span_of_array(Streams *streams, const struct array *array);
/* Tells PyTorch that the tensors among the arguments are used on its stream. False with an exception. */
bool asyncrt_record_stream(PyObject *const *arguments, Py_ssize_t count, PyObject *stream);
PyObject *asyncrt_describe_arrays(PyObject *module, PyObject *given);
PyObject *asyncrt_admit_arrays(PyObject *module, PyObject *given);
PyObject *asyncrt_current_stream(PyObject *module, PyObject *given);

/* streams.c */
/* Makes work wait for what is now on the stream. False if that takes Python, or else with an exception. */
bool asyncrt_follow_stream(Streams *streams, void *stream, Work *work);
/* Before a direct call, and the call itself. False with an exception. */
bool asyncrt_admit_call(Streams *streams);
bool asyncrt_issue(Streams *streams, Work *work, void *stream);

/* plan.c */
enum kind { OTHER, SIGNED, UNSIGNED, FLOATING, POINTER };
enum { GRID, BLOCK, THREADS, SHARED_BYTES, GEOMETRY_COUNT };
/* Fills in the work of a launch. False if that takes Python, or else with an exception. */
bool asyncrt_plan_launch(PyObject *plan, Scheduler *scheduler, Work *work, PyObject *const *arguments,
                         Py_ssize_t count, PyObject *const *geometry, PyObject *reads, PyObject *writes,
                         struct borrowing *from);

/* call.c */
PyObject *asyncrt_speed_up_calls(PyObject *module, PyObject *given);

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

/* lock.c */
unsigned long asyncrt_lock_holder(void);
PyObject *asyncrt_call_locked(vectorcallfunc call, PyObject *function, PyObject *const *given, size_t flags,
                              PyObject *names);
PyObject *asyncrt_locked(PyObject *module, PyObject *const *given, Py_ssize_t count);
PyObject *asyncrt_unlocked(PyObject *module, PyObject *const *given, Py_ssize_t count);
PyObject *asyncrt_holds_lock(PyObject *module, PyObject *unused);
PyObject *asyncrt_holds_up_ctrl_c(PyObject *module, PyObject *unused);
void asyncrt_reset_lock_after_fork(void);

/* The one thread that may run the scheduler's Python now, or 0. */
static inline unsigned long asyncrt_thread_of(Scheduler *scheduler) {
    return scheduler->blocking ? asyncrt_lock_holder() : scheduler->thread;
}

/* messages.c */
PyObject *asyncrt_sort_messages(PyObject *module, PyObject *taken);
bool asyncrt_ring_has_message_of(struct asyncrt_client *client, int lane);

#endif
