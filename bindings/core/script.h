/* Steps through a script's commands. */
#ifndef ASYNCRT_SCRIPT_H
#define ASYNCRT_SCRIPT_H

#include "backend.h"

static inline const struct asyncrt_command *first_command(const struct asyncrt_script *script) {
    return (const void *)script->commands;
}

static inline const struct asyncrt_command *next_command(const struct asyncrt_command *command) {
    return (const void *)((const char *)command + command->size);
}

static inline const struct asyncrt_command *end_of(const struct asyncrt_script *script) {
    return (const void *)(script->commands + script->bytes);
}

static inline uint64_t count_commands(const struct asyncrt_script *script, bool launches) {
    uint64_t count = 0;
    for (const struct asyncrt_command *at = first_command(script); at < end_of(script); at = next_command(at))
        count += (at->kind == ASYNCRT_LAUNCH) == launches;
    return count;
}

static inline uint64_t count_launches(const struct asyncrt_script *script) { return count_commands(script, true); }
static inline uint64_t count_transfers(const struct asyncrt_script *script) { return count_commands(script, false); }

#endif
