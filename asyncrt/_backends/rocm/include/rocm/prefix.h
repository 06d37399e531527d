/* What the driver tells device code about a launch. It lies just before the kernel's arguments,
 * so the dispatch packet and the arguments themselves are exactly what HIP would send.
 *
 * This header is read by C and by hiprtc, so it includes nothing. */
#ifndef ASYNCRT_ROCM_PREFIX_H
#define ASYNCRT_ROCM_PREFIX_H

struct asyncrt_rocm_prefix {
    unsigned lane, step;
    unsigned long long tick; /* of the steady clock, in units of 2**-32 ns */
};

#endif
