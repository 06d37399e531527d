/* Tells the lanes' messages apart, so that a kernel which floods the ring delays only its own. */
#include "scheduler.h"

static struct asyncrt_message header_at(const void *place) {
    struct asyncrt_message header;
    memcpy(&header, place, sizeof header);
    return header;
}

static size_t room_for(struct asyncrt_message header) {
    return (header.size + ASYNCRT_SLOT_BYTES - 1) / ASYNCRT_SLOT_BYTES * ASYNCRT_SLOT_BYTES;
}

/* Takes what asyncrt_client_take_messages made, which has checked the sizes. Lanes that cannot
 * exist count as one more, ASYNCRT_LANES. */
PyObject *asyncrt_sort_messages(PyObject *module, PyObject *taken) {
    size_t sizes[ASYNCRT_LANES + 1] = {0};
    char *places[ASYNCRT_LANES + 1];
    Py_buffer view;
    if (PyObject_GetBuffer(taken, &view, PyBUF_SIMPLE)) return NULL;
    const char *end = (const char *)view.buf + view.len;
    for (const char *at = view.buf; at < end; at += room_for(header_at(at)))
        sizes[Py_MIN(header_at(at).lane, ASYNCRT_LANES)] += room_for(header_at(at));
    PyObject *sorted = PyDict_New();
    for (int lane = 0; sorted && lane <= ASYNCRT_LANES; lane++) {
        if (!sizes[lane]) continue;
        PyObject *index = PyLong_FromLong(lane), *bytes = PyBytes_FromStringAndSize(NULL, sizes[lane]);
        if (!index || !bytes || PyDict_SetItem(sorted, index, bytes)) Py_CLEAR(sorted);
        else places[lane] = PyBytes_AS_STRING(bytes);
        Py_XDECREF(index);
        Py_XDECREF(bytes);
    }
    for (const char *at = view.buf; sorted && at < end; at += room_for(header_at(at))) {
        char **place = &places[Py_MIN(header_at(at).lane, ASYNCRT_LANES)];
        *place = mempcpy(*place, at, room_for(header_at(at)));
    }
    PyBuffer_Release(&view);
    return sorted;
}

bool asyncrt_ring_has_message_of(struct asyncrt_client *client, int lane) {
    struct asyncrt_channel *channel = &client->control->channel;
    uint64_t waiting = asyncrt_clamp(LOAD(channel->reserved) - client->consumed, 0, ASYNCRT_SLOTS);
    for (uint64_t ticket = client->consumed; ticket < client->consumed + waiting; ticket++) {
        uint64_t slot = ticket % ASYNCRT_SLOTS;
        /* Acquire: the slots were filled before the stamp was set. */
        if (!client->taken[slot] && LOAD(channel->stamps[slot]) == ticket + 1 &&
            header_at(channel->slots[slot]).lane == lane)
            return true;
    }
    return false;
}
