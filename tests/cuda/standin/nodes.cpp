// Graphs that are built by hand, as one chain, and patches of their executables.
#include "streams.h"

struct CUgraphNode_st {
    CUgraph graph;
    size_t index;
    Launch launch;      // of a kernel
    int direction = 0;  // of a copy: which of its ends are on the device
};

namespace {

using Action = std::function<void()>;

CUresult add(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count, Action action) {
    auto& nodes = graph->nodes;
    if (count != !nodes.empty() || (count && *after != nodes.back().get())) return CUDA_ERROR_NOT_SUPPORTED;
    *node = nodes.emplace_back(new CUgraphNode_st{graph, nodes.size(), {}}).get();
    graph->steps.push_back({std::move(action)});
    return usable();
}

CUresult patch(CUgraphExec executable, CUgraphNode node, Action action, bool is_enabled = true) {
    std::lock_guard guard(streams_lock);
    auto copy = std::make_shared<CUgraph_st>(*executable->graph);
    if (copy->nodes.at(node->index).get() != node) return CUDA_ERROR_INVALID_VALUE;
    if (action) copy->steps[node->index].action = std::move(action);
    else copy->steps[node->index].is_enabled = is_enabled;
    executable->graph = copy;
    return usable();
}

Action launching(const Launch& launch) {
    return [=] { act_out(launch); };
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
    TRY(add(node, graph, after, count, launching(launch)));
    (*node)->launch = launch;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue* value) {
    TRY(set_attribute(node->launch, id, *value));
    node->graph->steps[node->index].action = launching(node->launch);
    return usable();
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* kernel) {
    Launch launch;
    TRY(describe_launch(*kernel, launch));
    std::memcpy(launch.cluster, node->launch.cluster, sizeof launch.cluster);
    for (int axis = 0; axis < 3; axis++)
        if (launch.grid[axis] % launch.cluster[axis]) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    launch.grid_id = node->launch.grid_id;
    return patch(executable, node, launching(launch));
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_MEMCPY3D* copy, CUcontext) {
    TRY(add(node, graph, after, count, copying(*copy)));
    if (((*node)->direction = direction_of(*copy)) == 3) take_grid_id();
    return CUDA_SUCCESS;
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D* copy,
                                        CUcontext) {
    if (direction_of(*copy) != node->direction) return CUDA_ERROR_INVALID_VALUE;
    return patch(executable, node, copying(*copy));
}

CUresult cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node, unsigned is_enabled) {
    return patch(executable, node, nullptr, is_enabled);
}

CUresult cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext) {
    take_grid_id();
    return add(node, graph, after, count, filling(*fill));
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_MEMSET_NODE_PARAMS* fill, CUcontext) {
    return patch(executable, node, filling(*fill));
}
