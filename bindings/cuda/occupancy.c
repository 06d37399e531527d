/* Asks the driver for a kernel's occupancy at every size of block, in one call from Python. */
#include "declarations.h"

void asyncrt_cuda_blocks_by_warps(struct asyncrt_cuda *cuda, void *function, int max_threads,
                                  int warp_size, unsigned char *counts) {
    for (int threads = 0; threads < max_threads; counts++) {
        int blocks = 0;
        threads = threads + warp_size < max_threads ? threads + warp_size : max_threads;
        int code = cuda->api.cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, threads, 0);
        *counts = code ? 0 : (unsigned char)blocks;
    }
}
