// flask-probe DOMAIN: tries things on a domain and on the host, and prints what Xen allows.
// Each is harmless if it works.
#define XC_WANT_COMPAT_MAP_FOREIGN_API
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <xenctrl.h>

// Any other error comes after the check of rights.
static void report(const char* what, bool failed) {
    printf("%s %s\n", what, failed && (errno == EACCES || errno == EPERM) ? "denied" : "allowed");
}

int main(int argc, char** argv) {
    xc_interface* xc = xc_interface_open(NULL, NULL, 0);
    if (argc != 2 || !xc) {
        errx(2, "usage: flask-probe DOMAIN, with xen-privcmd loaded");
    }
    const uint32_t domain = strtoul(argv[1], NULL, 0);
    const xen_pfn_t frame = 0x1000;
    int error = 0;
    const bool mapped = xc_map_foreign_bulk(xc, domain, PROT_READ, &frame, &error, 1) && error == 0;
    printf("map %s\n", mapped ? "allowed" : "denied");

    const bool paused = xc_domain_pause(xc, domain) == 0;
    report("pause", !paused);
    if (paused) {
        xc_domain_unpause(xc, domain);
    }
    report("read-registers", xc_domain_hvm_getcontext(xc, domain, NULL, 0) < 0);
    xenmem_access_t access = 0;
    const bool told = xc_get_mem_access(xc, domain, frame, &access) == 0 || errno == ENODEV;
    printf("rights %s\n", told ? "allowed" : "denied"); // That error says that it has no monitor.

    uint8_t nonsense[8] = {0};
    report("load-registers", xc_domain_hvm_setcontext(xc, domain, nonsense, sizeof nonsense) < 0);
    report("add-vcpus", xc_domain_max_vcpus(xc, domain, 0) < 0);
    char text[64];
    unsigned length = sizeof text;
    report("read-console", xc_readconsolering(xc, text, &length, 0, 0, NULL) < 0);
    report("load-policy", xc_flask_load(xc, text, 0) < 0);
    struct xen_domctl_createdomain impossible = {.ssidref = 1, .flags = ~0U};
    uint32_t made = 0;
    report("create", xc_domain_create(xc, &made, &impossible) < 0);
}
