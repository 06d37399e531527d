// Graphs that are built by hand, as one chain, and patches of their executables.
#include "streams.h"

struct CUgraphNode_st {
    CUgraph graph;
    size_t index;
    Launch launch;      // of a kernel
    int direction = 0;  // of a copy: which of its ends are on the device
    bool runs_as_kernel = false;
    uint64_t grid_id = 0;
};

int standin_intruding_launches;  // for tests: another thread's, as a graph is instantiated

void deal_grid_ids(CUgraph graph) {
    auto& nodes = graph->nodes;
    auto is_kernel = [&](size_t i) { return i < nodes.size() && nodes[i]->runs_as_kernel; };
    for (int i = 0; i < standin_intruding_launches; i++) take_grid_id();
    for (size_t i = 0; i < nodes.size(); i++) {
        if (!is_kernel(i - 1) && is_kernel(i) && is_kernel(i + 1) && is_kernel(i + 2)) take_grid_id();
        if (is_kernel(i)) nodes[i]->grid_id = take_grid_id();
    }
}

namespace {

using Action = std::function<void()>;

CUresult add(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count, Action action) {
    auto& nodes = graph->nodes;
    if (count != !nodes.empty() || (count && *after != nodes.back().get())) return CUDA_ERROR_NOT_SUPPORTED;
    *node = nodes.emplace_back(new CUgraphNode_st{graph, nodes.size(), {}}).get();
    graph->steps.push_back({std::move(action)});
    return usable();
}

CUresult patch(CUgraphExec executable, CUgraphNode node, Action action) {
    std::lock_guard guard(streams_lock);
    auto copy = std::make_shared<CUgraph_st>(*executable->graph);
    if (copy->nodes.at(node->index).get() != node) return CUDA_ERROR_INVALID_VALUE;
    copy->steps[node->index].action = std::move(action);
    executable->graph = copy;
    return usable();
}

Action launching(CUgraphNode node, Launch launch) {
    return [=] {
        Launch numbered = launch;
        numbered.grid_id = node->grid_id;
        act_out(numbered);
    };
}

Action copying(const CUDA_MEMCPY3D& copy) {
    return [=, bytes = copy.WidthInBytes] {
        std::memmove(reach_or_fault(copy.dstDevice, bytes), reach_or_fault(copy.srcDevice, bytes), bytes);
    };
}

int direction_of(const CUDA_MEMCPY3D& copy) { return 2 * is_on_device(copy.dstDevice) + is_on_device(copy.srcDevice); }

Action filling(const CUDA_MEMSET_NODE_PARAMS& fill) {
    return [=] {
        char* to = reach_or_fault(fill.dst, fill.width * fill.elementSize);
        for (size_t i = 0; i < fill.width; i++) std::memcpy(to + i * fill.elementSize, &fill.value, fill.elementSize);
    };
}

}  // namespace

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
    *graph = new CUgraph_st;
    return usable();
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* kernel) {
    Launch launch;
    TRY(describe_launch(*kernel, launch));
    TRY(add(node, graph, after, count, nullptr));
    (*node)->launch = launch, (*node)->runs_as_kernel = true;
    graph->steps.back().action = launching(*node, launch);
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue* value) {
    TRY(set_attribute(node->launch, id, *value));
    node->graph->steps[node->index].action = launching(node, node->launch);
    return usable();
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* kernel) {
    Launch launch;
    TRY(describe_launch(*kernel, launch));
    std::memcpy(launch.cluster, node->launch.cluster, sizeof launch.cluster);
    return patch(executable, node, launching(node, launch));
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_MEMCPY3D* copy, CUcontext) {
    TRY(add(node, graph, after, count, copying(*copy)));
    (*node)->direction = direction_of(*copy);
    (*node)->runs_as_kernel = (*node)->direction == 3;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D* copy,
                                        CUcontext) {
    if (direction_of(*copy) != node->direction) return CUDA_ERROR_INVALID_VALUE;
    return patch(executable, node, copying(*copy));
}

CUresult cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext) {
    TRY(add(node, graph, after, count, filling(*fill)));
    (*node)->runs_as_kernel = fill->width * fill->elementSize > 4096;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext) {
    return patch(executable, node, filling(*fill));
}
