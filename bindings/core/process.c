#include "process.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

uint64_t asyncrt_process_number(void) {
    char name[24] = {0};
    return readlink("/proc/self", name, sizeof name - 1) > 0 ? strtoull(name, NULL, 10) : 0;
}

bool asyncrt_process_is_stopped(uint64_t number) {
    char path[40], text[128] = {0};
    snprintf(path, sizeof path, "/proc/%" PRIu64 "/stat", number);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    ssize_t length = read(descriptor, text, sizeof text - 1);
    close(descriptor);
    /* "NUMBER (NAME) STATE ...", where the name may itself hold a bracket. */
    const char *end = length > 0 ? strrchr(text, ')') : NULL;
    return end && (!strncmp(end, ") T", 3) || !strncmp(end, ") t", 3));
}
