#ifndef ASYNCRT_NVRTC_SIGNALS_H
#define ASYNCRT_NVRTC_SIGNALS_H

/* Stops a library that dlopen() gave from changing handlers with signal(). */
void asyncrt_keep_signals_from(void *handle);

#endif
