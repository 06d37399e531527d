// Every compiler includes this before the user's source.
//
// Nothing here reaches the binary of a module that does not use it.
#ifndef ASYNCRT_PRELUDE_H
#define ASYNCRT_PRELUDE_H

#include <asyncrt_platform.h>

#include "asyncrt/portable.h"

#include "asyncrt/library/failure.h"
#include "asyncrt/library/hostcall.h"
#include "asyncrt/library/memory.h"
#include "asyncrt/library/print.h"
#include "asyncrt/library/signal.h"

#include "assert.h"

// NVRTC is making PTX for the CPU device. The library above has seen CUDA, and users see the CPU.
#ifdef ASYNCRT_TRANSLATED
#undef ASYNCRT_CUDA
#define ASYNCRT_CPU 1
#endif

#endif
