/* What asyncrt/_backends/cpu/driver.py calls. */
#ifndef ASYNCRT_CPU_DECLARATIONS_H
#define ASYNCRT_CPU_DECLARATIONS_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>

void *dlopen(const char *path, int flags);
void *dlsym(void *library, const char *name);
int dlclose(void *library);
char *dlerror(void);

/* Takes over the process's fault signals and starts `helpers` threads, so there is one to a
 * process. Returns a `struct asyncrt_backend`, or NULL and sets errno. `core_dump` may be NULL. */
void *asyncrt_cpu_open(void *host, uint32_t helpers, const char *core_dump);

/* With every lane closed. */
void asyncrt_cpu_close(void *backend);

/* Fills in a `struct asyncrt_fault` with where the lane's kernel is now, if it can. */
bool asyncrt_cpu_sample(uint32_t lane, void *record);

/* Memory of a sanitized device, whose second half has the marks of the first. */
void asyncrt_cpu_add_slab(uint64_t address, uint64_t bytes);
void asyncrt_cpu_remove_slab(uint64_t address);

/* Of a `struct asyncrt_cpu_kernel`. */
uint32_t asyncrt_cpu_static_shared_bytes(const void *kernel);

#endif
