#include <dlfcn.h>

#include "nvrtc/declarations.h"
#include "nvrtc/signals.h"

#define RESOLVE(name) \
    if (!(*(void **)&nvrtc->name = dlsym(library, #name))) return dlerror()

const char *asyncrt_nvrtc_open(struct asyncrt_nvrtc *nvrtc, const char *path)
{
    /* Never closed: another thread may be compiling when the interpreter exits. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) return dlerror();
    RESOLVE(nvrtcVersion);
    RESOLVE(nvrtcGetErrorString);
    RESOLVE(nvrtcGetNumSupportedArchs);
    RESOLVE(nvrtcGetSupportedArchs);
    RESOLVE(nvrtcCreateProgram);
    RESOLVE(nvrtcDestroyProgram);
    RESOLVE(nvrtcAddNameExpression);
    RESOLVE(nvrtcCompileProgram);
    RESOLVE(nvrtcGetProgramLogSize);
    RESOLVE(nvrtcGetProgramLog);
    RESOLVE(nvrtcGetPTXSize);
    RESOLVE(nvrtcGetPTX);
    RESOLVE(nvrtcGetCUBINSize);
    RESOLVE(nvrtcGetCUBIN);
    RESOLVE(nvrtcGetLoweredName);
    int major = 0, minor = 0;
    nvrtc->nvrtcVersion(&major, &minor);
    if (major < 13 || (major == 13 && minor < 1)) asyncrt_keep_signals_from(library);
    return NULL;
}
