/* Calls on other libraries' streams, from whichever thread has one. */
#include <stdlib.h>

#include "backend.h"

/* The thread's own context, which may be another GPU's or none, is put back afterwards. */
static bool enter(struct asyncrt_cuda *cuda) {
    void *current = NULL;
    cuda->api.cuCtxGetCurrent(&current);
    return current != cuda->context && !cuda->api.cuCtxPushCurrent_v2(cuda->context);
}

static int leave(struct asyncrt_cuda *cuda, bool entered, int code) {
    if (entered) cuda->api.cuCtxPopCurrent_v2(&(void *){NULL});
    return code;
}

static int query(struct asyncrt_cuda *cuda, void *stream, bool *idle) {
    int mode = ASYNCRT_CU_STREAM_CAPTURE_MODE_RELAXED; /* or it would spoil another thread's capture */
    cuda->api.cuThreadExchangeStreamCaptureMode(&mode);
    int code = cuda->api.cuStreamQuery(stream);
    cuda->api.cuThreadExchangeStreamCaptureMode(&mode);
    *idle = !code;
    return code == ASYNCRT_CUDA_ERROR_NOT_READY ? 0 : code;
}

int asyncrt_cuda_look_at_stream(void *self, void *stream, uint64_t *identity, bool *idle) {
    struct asyncrt_cuda *cuda = self;
    bool entered = enter(cuda);
    unsigned long long id = 0;
    int capturing = 0, code = cuda->api.cuStreamIsCapturing(stream, &capturing);
    if (identity) {
        /* Not the handle, which may be that of a destroyed stream whose work goes on. */
        if (!code && !capturing) code = cuda->api.cuStreamGetId(stream, &id);
        *identity = capturing ? 0 : id + 1;
    }
    if (idle && !code) code = capturing ? ASYNCRT_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : query(cuda, stream, idle);
    return leave(cuda, entered, code);
}

int asyncrt_cuda_launch_on(void *self, void *stream, uint32_t lane, uint64_t function,
                           const struct asyncrt_launch *launch, const void *arguments, uint64_t *counter,
                           uint64_t sequence) {
    struct asyncrt_cuda *cuda = self;
    bool entered = enter(cuda);
    int code = asyncrt_cuda_launch(cuda, stream, lane, function, launch, arguments);
    if (!code && counter) code = cuda->api.cuStreamWriteValue64_v2(stream, (uint64_t)counter, sequence, 0);
    return leave(cuda, entered, code);
}

/* A driver that dumps core lets a kernel whose last store faults end as if all were well, and only
 * this write's fence is held back. The write also follows the default stream's work. */
int asyncrt_cuda_finish(struct asyncrt_cuda *cuda, void *stream, uint64_t word) {
    int code = cuda->api.cuStreamWriteValue64_v2(stream, word, 0, 0);
    return code ? code : cuda->api.cuStreamSynchronize(stream);
}

/* Of the graph and of Python, the last to let go frees it. The graph's turn comes on a driver's thread. */
void asyncrt_cuda_drop_holder(void *holders) {
    if (!__atomic_sub_fetch((uint32_t *)holders, 1, __ATOMIC_ACQ_REL)) free(holders);
}

int asyncrt_cuda_hold_with_graph(struct asyncrt_cuda *cuda, void *graph, uint32_t **holders) {
    void *object;
    if (!(*holders = malloc(sizeof **holders))) return ASYNCRT_CUDA_ERROR_OUT_OF_MEMORY;
    **holders = 2;
    int code = cuda->api.cuUserObjectCreate(&object, *holders, asyncrt_cuda_drop_holder, 1,
                                            ASYNCRT_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (!code) code = cuda->api.cuGraphRetainUserObject(graph, object, 1, ASYNCRT_CU_GRAPH_USER_OBJECT_MOVE);
    if (code) free(*holders); /* an object that nothing holds is never destroyed */
    return code;
}
