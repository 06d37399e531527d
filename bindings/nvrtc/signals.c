/* Before 13.1, NVRTC takes SIGINT and SIGTERM during its first compilation, when either ends the
 * process. It then puts the handlers back with SA_RESTART, so that Ctrl-C no longer ends a wait.
 *
 * It has no option against this, and restoring the handlers afterwards would leave the first harm.
 * So its calls of signal() are linked to a function that does nothing. */
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "nvrtc/signals.h"

static sighandler_t change_nothing(int number, sighandler_t handler) { return SIG_IGN; }

/* An entry of the dynamic section, where the loader has made the addresses absolute. */
static ElfW(Xword) dynamic(const struct link_map *library, ElfW(Sxword) tag) {
    const ElfW(Dyn) *entry = library->l_ld;
    while (entry->d_tag != tag && entry->d_tag != DT_NULL) entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

void asyncrt_keep_signals_from(void *handle) {
    struct link_map *library;
    if (dlinfo(handle, RTLD_DI_LINKMAP, &library)) return;
    const ElfW(Rela) *imports = (void *)dynamic(library, DT_JMPREL);
    const ElfW(Sym) *symbols = (void *)dynamic(library, DT_SYMTAB);
    const char *names = (void *)dynamic(library, DT_STRTAB);
    for (size_t i = 0, count = dynamic(library, DT_PLTRELSZ) / sizeof *imports; i < count; i++) {
        if (strcmp(names + symbols[ELF64_R_SYM(imports[i].r_info)].st_name, "signal")) continue;
        ElfW(Addr) slot = library->l_addr + imports[i].r_offset, page = getpagesize();
        if (!mprotect((void *)(slot & -page), page, PROT_READ | PROT_WRITE))
            *(ElfW(Addr) *)slot = (ElfW(Addr))change_nothing;
    }
}
