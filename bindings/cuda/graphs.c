/* Replays a script as a CUDA graph.
 *
 * Each lane has its own executable of a graph, since launches of one executable take turns, and a
 * kernel's node names its lane. A replay compares its script with the last, and patches the nodes
 * that differ. So a dropped replay or a new engine leaves nothing out of step.
 *
 * Nodes are added by hand: during a capture, other threads could not synchronize the context. */
#include <stdlib.h>
#include <string.h>

#include "backend.h"

struct node {
    void *handle;
    uint64_t serial; /* of its function. Loading a module again keeps the indices */
};

struct asyncrt_cuda_graph {
    struct asyncrt_cuda_graph *next; /* another lane's */
    uint32_t lane;
    void *graph, *executable;
    char *commands; /* what the executable does */
    uint64_t bytes;
    struct node nodes[]; /* one for each command */
};

/* A node to add while the graph has no executable, and to patch afterwards. */
struct change {
    struct asyncrt_cuda_graph *of;
    struct node *node;
};

static void *const *previous(const struct change *change) {
    return change->node == change->of->nodes ? NULL : &change->node[-1].handle;
}

static int set_kernel(struct asyncrt_cuda *cuda, struct asyncrt_cuda_call *call, void *data) {
    const struct change *change = data;
    const struct asyncrt_cuda_configuration *with = &call->configuration;
    const struct asyncrt_cuda_kernel_node kernel = {
        call->function,  with->gridDimX,  with->gridDimY,       with->gridDimZ, with->blockDimX,
        with->blockDimY, with->blockDimZ, with->sharedMemBytes, call->parameters, NULL, NULL, NULL};
    void **node = &change->node->handle, *const *after = previous(change);
    if (change->of->executable)
        return cuda->api.cuGraphExecKernelNodeSetParams_v2(change->of->executable, *node, &kernel);
    int code = cuda->api.cuGraphAddKernelNode_v2(node, change->of->graph, after, after != NULL, &kernel);
    for (unsigned i = 0; !code && i < with->numAttrs; i++)
        code = cuda->api.cuGraphKernelNodeSetAttribute(*node, with->attrs[i].id, &with->attrs[i].value);
    return code;
}

static int set_transfer(struct asyncrt_cuda *cuda, const struct change *change,
                        const struct asyncrt_command *command) {
    const struct asyncrt_cuda_api *api = &cuda->api;
    const struct asyncrt_operands *with = &command->operands;
    void *graph = change->of->graph, *executable = change->of->executable;
    void **node = &change->node->handle, *const *after = previous(change);
    if (command->kind == ASYNCRT_FILL) {
        const struct asyncrt_cuda_fill_node fill = {
            with->to, with->count * with->width, (unsigned)with->from, (unsigned)with->width, with->count, 1};
        return executable ? api->cuGraphExecMemsetNodeSetParams(executable, *node, &fill, cuda->context)
                          : api->cuGraphAddMemsetNode(node, graph, after, after != NULL, &fill, cuda->context);
    }
    const struct asyncrt_cuda_copy_node copy = {
        .srcMemoryType = ASYNCRT_CU_MEMORYTYPE_UNIFIED, .srcDevice = with->from,
        .dstMemoryType = ASYNCRT_CU_MEMORYTYPE_UNIFIED, .dstDevice = with->to,
        .WidthInBytes = with->count, .Height = 1, .Depth = 1};
    return executable ? api->cuGraphExecMemcpyNodeSetParams(executable, *node, &copy, cuda->context)
                      : api->cuGraphAddMemcpyNode(node, graph, after, after != NULL, &copy, cuda->context);
}

static uint64_t function_of(const struct asyncrt_script *script, const struct asyncrt_command *command) {
    return __atomic_load_n(&script->functions[command->launch.function], __ATOMIC_ACQUIRE);
}

static uint64_t serial_of(const struct asyncrt_script *script, const struct asyncrt_command *command) {
    if (command->kind != ASYNCRT_LAUNCH) return 0;
    return ((const struct asyncrt_cuda_function *)function_of(script, command))->serial;
}

static int set_node(struct asyncrt_cuda *cuda, struct change change, const struct asyncrt_script *script,
                    const struct asyncrt_command *command) {
    change.node->serial = serial_of(script, command);
    if (command->kind != ASYNCRT_LAUNCH) return set_transfer(cuda, &change, command);
    return asyncrt_cuda_with_call(cuda, change.of->lane, function_of(script, command), &command->launch,
                                  command + 1, set_kernel, &change);
}

static const struct asyncrt_command *command_at(const char *commands, uint64_t at) {
    return (const void *)(commands + at);
}

/* The driver lets launches that are under way finish. */
static void remove_first(struct asyncrt_cuda *cuda, struct asyncrt_cuda_graph **list) {
    struct asyncrt_cuda_graph *graph = *list;
    *list = graph->next;
    cuda->graph_count--;
    if (graph->executable) cuda->api.cuGraphExecDestroy(graph->executable);
    if (graph->graph) cuda->api.cuGraphDestroy(graph->graph);
    free(graph);
}

static int build(struct asyncrt_cuda *cuda, struct asyncrt_cuda_graph **list, uint32_t lane,
                 const struct asyncrt_script *script) {
    size_t count = count_launches(script) + count_transfers(script);
    struct asyncrt_cuda_graph *graph = malloc(sizeof *graph + count * sizeof(struct node) + script->bytes);
    if (!graph) return ASYNCRT_CUDA_ERROR_OUT_OF_MEMORY;
    char *commands = memcpy(graph->nodes + count, script->commands, script->bytes);
    *graph = (struct asyncrt_cuda_graph){*list, lane, NULL, NULL, commands, script->bytes};
    *list = graph;
    cuda->graph_count++;

    int code = cuda->api.cuGraphCreate(&graph->graph, 0);
    struct change change = {graph, graph->nodes};
    for (uint64_t at = 0; !code && at < script->bytes; at += command_at(commands, at)->size, change.node++)
        code = set_node(cuda, change, script, command_at(commands, at));
    if (!code) code = asyncrt_cuda_instantiate(cuda, lane, script, graph->graph, &graph->executable);
    if (code) remove_first(cuda, list);
    return code;
}

static bool can_patch(const struct asyncrt_command *old, const struct asyncrt_command *new) {
    if (old->kind != new->kind || old->size != new->size) return false;
    return new->kind != ASYNCRT_LAUNCH ||
           (old->launch.step == new->launch.step && old->launch.cooperative == new->launch.cooperative &&
            !memcmp(old->launch.cluster, new->launch.cluster, sizeof new->launch.cluster));
}

/* False if it must be built anew. The driver may refuse a patch, as of a copy to other memory. */
static bool patch(struct asyncrt_cuda *cuda, struct asyncrt_cuda_graph *graph, const struct asyncrt_script *script) {
    if (graph->bytes != script->bytes) return false;
    struct change change = {graph, graph->nodes};
    for (uint64_t at = 0; at < script->bytes; at += command_at(script->commands, at)->size, change.node++) {
        const struct asyncrt_command *old = command_at(graph->commands, at), *new = command_at(script->commands, at);
        if (!can_patch(old, new) || change.node->serial != serial_of(script, new)) return false;
        if (!memcmp(old, new, new->size)) continue;
        if (set_node(cuda, change, script, new)) return false;
        memcpy(graph->commands + at, new, new->size);
    }
    return true;
}

int asyncrt_cuda_replay(void *self, uint32_t lane, const struct asyncrt_script *script) {
    struct asyncrt_cuda *cuda = self;
    struct asyncrt_cuda_graph **list = &cuda->graphs[script->graph % ASYNCRT_GRAPHS];
    while (*list && (*list)->lane != lane) list = &(*list)->next;
    int code = 0;
    if (!*list || !patch(cuda, *list, script)) {
        if (*list) remove_first(cuda, list);
        code = build(cuda, list, lane, script);
    }
    if (!code) code = cuda->api.cuGraphLaunch((*list)->executable, cuda->lanes[lane].stream);
    return asyncrt_cuda_note(cuda, code);
}

void asyncrt_cuda_forget_graph(struct asyncrt_cuda *cuda, uint32_t index) {
    while (cuda->graphs[index]) remove_first(cuda, &cuda->graphs[index]);
}
