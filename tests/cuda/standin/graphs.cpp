// Graphs, their executables, and the user objects that both keep alive.
#include <atomic>
#include <climits>
#include <thread>

#include "streams.h"

struct CUuserObject_st {
    void* data;
    CUhostFn destroy;
    std::atomic<long> references;
};

std::atomic<int> standin_live_user_objects;  // for tests: whose destructor has not returned
std::atomic<int> standin_instantiations, standin_live_executables, standin_graph_launches;

namespace {

bool is_count(unsigned count) { return count && count <= INT_MAX; }

void release(CUuserObject object, unsigned count) {
    if (object->references -= count) return;
    std::thread([object] {
        object->destroy(object->data);
        delete object;
        standin_live_user_objects--;
    }).detach();
}

}  // namespace

CUresult cuUserObjectCreate(CUuserObject* object, void* data, CUhostFn destroy, unsigned count,
                            unsigned flags) {
    if (!destroy || !is_count(count) || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        return CUDA_ERROR_INVALID_VALUE;
    *object = new CUuserObject_st{data, destroy, count};
    standin_live_user_objects++;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
    if (!object || !is_count(count)) return CUDA_ERROR_INVALID_VALUE;
    release(object, count);
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
    if (!graph || !object || !is_count(count) || flags & ~CU_GRAPH_USER_OBJECT_MOVE)
        return CUDA_ERROR_INVALID_VALUE;
    if (!flags) object->references += count;
    std::lock_guard guard(streams_lock);
    graph->user_objects.emplace_back(object, [count](CUuserObject held) { release(held, count); });
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    delete graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    TRY(usable());
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    std::lock_guard guard(streams_lock);
    deal_grid_ids(graph);
    standin_instantiations++, standin_live_executables++;
    *executable = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph), nullptr};
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    if (!executable) return CUDA_ERROR_INVALID_VALUE;
    standin_live_executables--;
    delete executable;
    return CUDA_SUCCESS;
}

// Launches of one executable run one at a time, even on different streams.
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    if (!executable) return CUDA_ERROR_INVALID_VALUE;
    return with_room(stream, [&](CUstream resolved) {
        if (is_capturing(resolved->point))
            return invalidate(resolved->point, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        standin_graph_launches++;
        Step launch{[graph = executable->graph] {
            for (const Step& step : graph->steps) {
                if (has_faulted()) throw CUDA_ERROR_LAUNCH_FAILED;
                step.action();
            }
        }};
        if (executable->last_launch) launch.after = {executable->last_launch};
        executable->last_launch = launch.ended;
        return append(resolved, std::move(launch));
    });
}
