// Preloaded, this makes the lab's Xen say that it is 4.19.
#include <dlfcn.h>
#include <xenctrl.h>

int xc_version(xc_interface* xch, int cmd, void* arg) {
    int (*real)(xc_interface*, int, void*) = dlsym(RTLD_NEXT, "xc_version");
    return cmd == XENVER_version ? 4 << 16 | 19 : real(xch, cmd, arg);
}
