/* What the rest of the CPU back end calls. cpu/sanitizer_abi.h, among the kernel headers, explains
 * the scheme. A sanitized launch runs one block at a time, so that it finds the same on every run.
 */
#ifndef ASYNCRT_CPU_SANITIZER_H
#define ASYNCRT_CPU_SANITIZER_H

#include "cpu/worker.h"

#pragma GCC visibility push(hidden)

struct inspection; /* of one launch */

/* inspection.c. Each worker enters, and leaves after its last block. */
struct inspection *inspection_begin(struct asyncrt_host *host,
                                    const struct asyncrt_cpu_kernel *kernel,
                                    const struct asyncrt_launch *launch, const void *arguments,
                                    uint32_t lane);
void inspection_end(struct inspection *inspection);
void inspection_enter(struct inspection *inspection, struct asyncrt_cpu_block *block);
void inspection_leave(struct asyncrt_cpu_block *block);
bool inspection_begin_block(struct asyncrt_cpu_block *block); /* false if it need not run */
/* Lets a cooperative launch's other blocks run. False if there are none. */
bool inspection_yield(struct asyncrt_cpu_block *block);

/* barriers.c */
void inspection_deadlock(struct asyncrt_cpu_block *block, unsigned rank);

/* marks.c. These do nothing to memory that has no marks. */
void marks_copy(uint64_t to, uint64_t from, uint64_t bytes);
void marks_fill(uint64_t to, uint64_t bytes);

#pragma GCC visibility pop

#endif
