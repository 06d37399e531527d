// Loads cubins for sm_90, and PTX whose parameters are all 64-bit.
#include <elf.h>

#include <atomic>
#include <regex>

#include "standin.h"

namespace {

std::atomic<size_t> stack_limit = 1024;
std::mutex services_lock;
auto& started_services = immortal<std::set<std::string>>();

// From the section `.nv.info`.
size_t read_stack_bytes(uint32_t symbol, const char* at, const char* end) {
    constexpr uint8_t HAS_PAYLOAD = 4, MIN_STACK_SIZE = 0x12;
    struct {
        uint8_t format, code;
        uint16_t length;
    } head;
    uint32_t body[2];
    for (; at < end; at += sizeof head + (head.format == HAS_PAYLOAD ? head.length : 0)) {
        std::memcpy(&head, at, sizeof head);
        if (head.code != MIN_STACK_SIZE) continue;
        std::memcpy(body, at + sizeof head, sizeof body);
        if (body[0] == symbol && body[1] != UINT32_MAX) return body[1];
    }
    return 0;
}

// The attributes of a section `.nv.info.KERNEL` that are needed here.
void read_parameters(CUfunc_st& function, const char* at, const char* end) {
    constexpr uint8_t HAS_PAYLOAD = 4, PARAMETER = 0x17, LARGE_PARAMETER = 0x45;
    struct {
        uint8_t format, code;
        uint16_t length;
    } head;
    struct {
        uint32_t index;
        uint16_t position, offset;
        uint32_t flags : 18, bytes : 14;
    } body;
    for (; at < end; at += sizeof head + (head.format == HAS_PAYLOAD ? head.length : 0)) {
        std::memcpy(&head, at, sizeof head);
        if (head.code != PARAMETER && head.code != LARGE_PARAMETER) continue;
        std::memcpy(&body, at + sizeof head, sizeof body);
        function.parameters[body.position] = {body.offset, head.code == PARAMETER ? body.bytes : body.flags & 0xffffu};
    }
}

CUresult load_cubin(CUmodule module, const char* image) {
    auto* file = reinterpret_cast<const Elf64_Ehdr*>(image);
    bool newer_layout = file->e_ident[EI_ABIVERSION] >= 8;
    if ((file->e_flags >> 8 * newer_layout & 0xff) != 90) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    auto* sections = reinterpret_cast<const Elf64_Shdr*>(image + file->e_shoff);
    module->image.assign(image, std::max(file->e_shoff + file->e_shnum * sizeof *sections,
                                         file->e_phoff + file->e_phnum * sizeof(Elf64_Phdr)));
    std::map<std::string, const Elf64_Shdr*> named;
    for (int i = 0; i < file->e_shnum; i++)
        named[image + sections[file->e_shstrndx].sh_offset + sections[i].sh_name] = &sections[i];

    const Elf64_Shdr* table = named.at(".symtab");
    auto* symbols = reinterpret_cast<const Elf64_Sym*>(image + table->sh_offset);
    for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++) {
        const Elf64_Sym& symbol = symbols[i];
        std::string name = image + sections[table->sh_link].sh_offset + symbol.st_name;
        constexpr int IS_KERNEL = 0x10;
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_other & IS_KERNEL) {
            const Elf64_Shdr* info = named.at(".nv.info." + name);
            const char* start = image + info->sh_offset;
            read_parameters(module->functions[name] = {name, module, {}}, start,
                            start + info->sh_size);
            const Elf64_Shdr* common = named.at(".nv.info");
            module->functions[name].stack_bytes = read_stack_bytes(
                i, image + common->sh_offset, image + common->sh_offset + common->sh_size);
        } else if (name == "malloc" || name == "vprintf" || name == "__assertfail") {
            module->services.insert(name == "malloc" ? name : "vprintf");
        } else if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_size) {
            Variable& variable = module->variables[name] = {0, symbol.st_size};
            TRY(allocate_variable(variable));
            const Elf64_Shdr& home = sections[symbol.st_shndx];
            if (home.sh_type == SHT_PROGBITS)
                std::memcpy(reach(variable.address, variable.bytes),
                            image + home.sh_offset + symbol.st_value, variable.bytes);
        }
    }
    return CUDA_SUCCESS;
}

CUresult load_ptx(CUmodule module, const char* text) {
    std::cmatch entry;
    if (!std::regex_search(text, entry, std::regex(R"(\.entry (\w+)\(([^)]*)\))")))
        return CUDA_ERROR_INVALID_PTX;
    CUfunc_st& function = module->functions[entry[1]] = {entry[1], module, {}};
    size_t count = std::count(entry[2].first, entry[2].second, ',') + 1;
    for (size_t i = 0; i < count; i++) function.parameters[i] = {8 * i, 8};
    if (std::regex_search(text, entry, std::regex(R"(\.extern \.func \([^)]*\) (\w+))")))
        module->services.insert(entry[1]);
    return CUDA_SUCCESS;
}

}  // namespace

int standin_refused_parameters;
int standin_module_loads, standin_live_modules;  // but for the probe, which a context keeps

void provide_for(CUfunction function) {
    if (function->stack_bytes > stack_limit) cuCtxSetLimit(CU_LIMIT_STACK_SIZE, function->stack_bytes);
    for (auto& name : function->module->services) {
        std::lock_guard guard(services_lock);
        if (started_services.insert(name).second) quiesce();
    }
}

CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
    *value = stack_limit;
    return limit == CU_LIMIT_STACK_SIZE ? usable() : CUDA_ERROR_UNSUPPORTED_LIMIT;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
    if (limit != CU_LIMIT_STACK_SIZE) return CUDA_ERROR_UNSUPPORTED_LIMIT;
    auto stalled = quiesce();
    stack_limit = value;
    return usable();
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
    auto stalled = quiesce();
    TRY(usable());
    auto* bytes = static_cast<const char*>(image);
    CUresult code = (std::strncmp(bytes, ELFMAG, SELFMAG) ? load_ptx : load_cubin)(*module = new CUmod_st, bytes);
    if (!(*module)->functions.count("asyncrt_probe")) standin_module_loads++, standin_live_modules++;
    return code;
}

CUresult cuModuleUnload(CUmodule module) {
    auto stalled = quiesce();
    TRY(usable());
    for (auto& [name, variable] : module->variables) TRY(free_variable(variable));
    standin_live_modules--;
    delete module;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    if (!module->functions.count(name)) return CUDA_ERROR_NOT_FOUND;
    *function = &module->functions.at(name);
    (*function)->entry = uint64_t(*function) << 16;
    return usable();
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
    if (!module->variables.count(name)) return CUDA_ERROR_NOT_FOUND;
    if (address) *address = module->variables.at(name).address;
    if (bytes) *bytes = module->variables.at(name).bytes;
    return usable();
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
    *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024
             : attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES    ? function->stack_bytes
                                                                  : 0;
    return usable();
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
        function->max_cluster_blocks = value ? 16 : 8;
        return usable();
    }
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > MAX_SHARED_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    function->max_dynamic_shared_bytes = value;
    return usable();
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t position, size_t* offset, size_t* bytes) {
    if (!function->parameters.count(position)) {
        standin_refused_parameters++;
        return CUDA_ERROR_INVALID_VALUE;
    }
    *offset = function->parameters.at(position).offset;
    *bytes = function->parameters.at(position).bytes;
    return usable();
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int threads,
                                                     size_t shared_bytes) {
    int granules = (shared_bytes + RESERVED_SHARED_BYTES + 127) / 128, warps = (threads + 31) / 32;
    *blocks = std::min({32, 64 / warps, (MAX_SHARED_BYTES + RESERVED_SHARED_BYTES) / 128 / granules});
    return usable();
}

CUresult cuOccupancyMaxPotentialClusterSize(int* blocks, CUfunction function, const CUlaunchConfig*) {
    *blocks = function->max_cluster_blocks;
    return usable();
}
