/* What a lane's ring and a graph's script hold. asyncrt/_engine/commands.py writes them. */
#ifndef ASYNCRT_COMMANDS_H
#define ASYNCRT_COMMANDS_H

#include <stdint.h>

enum {
    ASYNCRT_LAUNCH = 1,
    ASYNCRT_COPY = 2,
    ASYNCRT_FILL = 3,
    ASYNCRT_STAMP = 4,
    ASYNCRT_WAIT = 5,
    ASYNCRT_REPLAY = 6
};

enum { ASYNCRT_GRAPHS = 65536 };

struct asyncrt_launch {
    uint32_t grid[3];
    uint32_t shared_bytes;
    uint32_t function; /* an index, which stays valid when a new engine loads the module again */
    uint16_t block[3];
    uint16_t argument_bytes;
    uint16_t step; /* in a graph, counted from 1; otherwise 0 */
    /* So many arguments are a `struct asyncrt_tensor_map`. Their offsets follow the arguments, as
     * uint16_t, from the next multiple of 16. */
    uint16_t tensor_maps;
    uint8_t cooperative;
    uint8_t cluster[3]; /* zeros for none */
    uint16_t regions;   /* so many `struct asyncrt_region` follow the tensor maps' offsets */
};

/* What a region holds. Parts of a struct or a vector may rightly stay unwritten. */
enum { ASYNCRT_STRUCTS, ASYNCRT_VECTORS, ASYNCRT_NUMBERS };

/* For the CPU's sanitizer: a buffer or view that the launch was given. */
struct asyncrt_region {
    uint64_t address, size;
    uint32_t argument;     /* the offset of the one that points there, or else past them all */
    uint8_t is_writable;
    uint8_t elements;
    uint8_t padding[10];
};

/* What the engine makes a tensor map from. The innermost axis comes first, and none has gaps. */
struct asyncrt_tensor_map {
    uint64_t address;
    uint64_t shape[5];
    uint32_t box[5];
    uint32_t rank, itemsize;
    uint32_t type, swizzle; /* the back end's own numbers */
};

struct asyncrt_operands {
    uint64_t to;   /* or the event to wait for, or the graph's index */
    uint64_t from; /* or the pattern to fill with, or the script's offset */
    uint64_t count;
    uint64_t width;
};

struct asyncrt_command {
    uint32_t kind;
    uint32_t size; /* a multiple of 16, with a launch's arguments, which follow */
    union {
        struct asyncrt_launch launch;
        struct asyncrt_operands operands;
    };
};

#endif
