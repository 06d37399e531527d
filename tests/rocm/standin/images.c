/* Loaded code objects, and their twins.
 *
 * The runtime loads an image in one piece, ELF header first. twins.py has put the name of the
 * twin's files into that header's padding. Each loaded image gets an instance of the twin, whose
 * variables stand in for the image's own. */
#include <dlfcn.h>
#include <elf.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "standin.h"

struct variable {
    uint64_t offset, size;
    uint64_t pointer_offset; /* in the twin, of a pointer to its own variable */
};

struct twin {
    LIST_ENTRY(twin) link;
    const Elf64_Ehdr *image;
    void *library;
    uint64_t library_base;
    unsigned kernel_count, variable_count;
    struct twin_kernel *kernels;
    struct variable *variables;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, twin) twins;

static Elf64_Ehdr *find_image(uint64_t address)
{
    char *start = memory_find_code(address);
    for (char *page = (char *)(address & -PAGE); start && page >= start; page -= PAGE)
        if (!memcmp(page, ELFMAG, SELFMAG))
            return (Elf64_Ehdr *)page;
    return NULL;
}

static const void *dynamic_table(const Elf64_Ehdr *image, int64_t tag)
{
    const char *base = (const char *)image;
    const Elf64_Phdr *segment = (const void *)(base + image->e_phoff);
    while (segment->p_type != PT_DYNAMIC)
        segment++;
    const Elf64_Dyn *entry = (const void *)(base + segment->p_vaddr);
    while (entry->d_tag != tag)
        entry++;
    return base + entry->d_un.d_ptr;
}

const char *image_kernel_name(uint64_t descriptor)
{
    const Elf64_Ehdr *image = find_image(descriptor);
    if (!image)
        return NULL;
    const Elf64_Sym *symbols = dynamic_table(image, DT_SYMTAB);
    uint32_t count = ((const uint32_t *)dynamic_table(image, DT_HASH))[1];
    for (uint32_t i = 1; i < count; i++)
        if ((uintptr_t)image + symbols[i].st_value == descriptor)
            return (const char *)dynamic_table(image, DT_STRTAB) + symbols[i].st_name;
    give_up("%#lx is not the descriptor of a kernel", descriptor);
}

static FILE *open_twin_file(const Elf64_Ehdr *image, const char *suffix)
{
    char key[2 * (EI_NIDENT - EI_PAD) + 1], path[PATH_MAX];
    for (int i = EI_PAD; i < EI_NIDENT; i++)
        sprintf(key + 2 * (i - EI_PAD), "%02x", image->e_ident[i]);
    snprintf(path, sizeof path, "%s/%s%s", getenv("STANDIN_TWINS"), key, suffix);
    FILE *file = fopen(path, "re");
    if (!file)
        give_up("cannot read %s: %m", path);
    return file;
}

/* From a copy of the file, since the loader would share one instance among all who open it. */
static void load_library(struct twin *twin)
{
    static unsigned copies;
    char path[PATH_MAX], chunk[PAGE];
    snprintf(path, sizeof path, "%s/copy-%d-%u", getenv("STANDIN_TWINS"), getpid(), copies++);
    FILE *original = open_twin_file(twin->image, ".so"), *copy = fopen(path, "we");
    if (!copy)
        give_up("cannot write %s: %m", path);
    for (size_t count; (count = fread(chunk, 1, sizeof chunk, original));)
        fwrite(chunk, 1, count, copy);
    fclose(original);
    fclose(copy);
    twin->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    unlink(path);
    struct link_map *loaded;
    if (!twin->library || dlinfo(twin->library, RTLD_DI_LINKMAP, &loaded))
        give_up("%s", dlerror());
    twin->library_base = loaded->l_addr;
}

/* twins.py describes the format. */
static void read_manifest(struct twin *twin)
{
#define READ(count, ...)                                                                           \
    if (fscanf(file, __VA_ARGS__) != count)                                                        \
    give_up("a twin's manifest is damaged")

    FILE *file = open_twin_file(twin->image, ".txt");
    READ(2, "%u %u", &twin->kernel_count, &twin->variable_count);
    twin->kernels = calloc(twin->kernel_count, sizeof *twin->kernels);
    twin->variables = calloc(twin->variable_count, sizeof *twin->variables);
    for (unsigned i = 0; i < twin->kernel_count; i++) {
        struct twin_kernel *kernel = &twin->kernels[i];
        uint64_t offset;
        READ(5, "%ms %lu %d %d %u", &kernel->name, &offset, &kernel->block_count_at,
             &kernel->group_size_at, &kernel->parameter_count);
        kernel->handle = (const void *)(twin->library_base + offset);
        struct parameter *each = kernel->parameters = calloc(kernel->parameter_count, sizeof *each);
        for (; each < kernel->parameters + kernel->parameter_count; each++)
            READ(3, "%u %u %u", &each->offset, &each->twin_offset, &each->size);
    }
    for (struct variable *each = twin->variables; each < twin->variables + twin->variable_count;
         each++)
        READ(3, "%lu %lu %lu", &each->offset, &each->size, &each->pointer_offset);
    fclose(file);
#undef READ
}

static void discard(struct twin *twin)
{
    LIST_REMOVE(twin, link);
    dlclose(twin->library);
    for (unsigned i = 0; i < twin->kernel_count; i++) {
        free(twin->kernels[i].name);
        free(twin->kernels[i].parameters);
    }
    free(twin->kernels);
    free(twin->variables);
    free(twin);
}

/* An image's entry point is unused, and zero when it is freshly loaded, so it holds the twin. */
static struct twin *twin_of(Elf64_Ehdr *image)
{
    pthread_mutex_lock(&lock);
    if (!image->e_entry) {
        struct twin *twin;
        LIST_FOREACH(twin, &twins, link)
            if (twin->image == image)
                break;
        if (twin) /* of an image that was unloaded from here */
            discard(twin);
        twin = calloc(1, sizeof *twin);
        twin->image = image;
        load_library(twin);
        read_manifest(twin);
        LIST_INSERT_HEAD(&twins, twin, link);
        image->e_entry = (uintptr_t)twin;
    }
    pthread_mutex_unlock(&lock);
    return (struct twin *)image->e_entry;
}

const struct twin_kernel *image_twin_kernel(uint64_t descriptor)
{
    const struct twin *twin = twin_of(find_image(descriptor));
    const char *name = image_kernel_name(descriptor);
    for (unsigned i = 0; i < twin->kernel_count; i++)
        if (!strcmp(twin->kernels[i].name, name))
            return &twin->kernels[i];
    return NULL;
}

/* For an address in an image's variable, the same place in the twin's. Any other stays as it is. */
uint64_t image_translate(uint64_t address)
{
    Elf64_Ehdr *image = find_image(address);
    const struct twin *twin = image ? twin_of(image) : NULL;
    for (unsigned i = 0; twin && i < twin->variable_count; i++) {
        const struct variable *variable = &twin->variables[i];
        uint64_t within = address - (uintptr_t)image - variable->offset;
        if (within < variable->size)
            return *(uint64_t *)(twin->library_base + variable->pointer_offset) + within;
    }
    return address;
}
