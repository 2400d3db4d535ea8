// xen-probe DOMAIN COMMAND...: asks Xen about a guest, or does to it what other tools in dom0 may.
#define XC_WANT_COMPAT_MAP_FOREIGN_API
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <xenctrl.h>

#define MUST(call) ((call) >= 0 ? (void)0 : err(1, "%s", #call))

static xc_interface* xc;
static uint32_t domain;

// All that a monitor could leave behind.
static void print_state(void) {
    xc_domaininfo_t info;
    xc_physinfo_t host;
    uint64_t pool = 0;
    bool views = false;
    xenmem_access_t access = 0;
    MUST(xc_domain_getinfolist(xc, domain, 1, &info));
    MUST(xc_physinfo(xc, &host));
    MUST(xc_get_paging_mempool_size(xc, domain, &pool));
    xc_altp2m_get_domain_state(xc, domain, &views);
    printf("{\"pages\": %lu, \"limit\": %lu, \"pool\": %lu, \"views\": %d, \"ring\": %d, "
           "\"paused\": %d, \"host_free\": %lu}\n",
           info.tot_pages, info.max_pages, pool, views,
           xc_get_mem_access(xc, domain, 0, &access) == 0, (info.flags & XEN_DOMINF_paused) != 0,
           host.free_pages);
}

static void print_digest(uint64_t frame, uint64_t count) {
    const uint64_t* words =
        xc_map_foreign_range(xc, domain, (int)(count * XC_PAGE_SIZE), PROT_READ, frame);
    MUST(words ? 0 : -1);
    uint64_t digest = 0;
    for (size_t i = 0; i < count * XC_PAGE_SIZE / sizeof *words; i++) {
        digest = ((digest << 29 | digest >> 35) ^ words[i]) * 0x9e3779b97f4a7c15;
    }
    printf("%lu\n", digest);
}

static void log_dirty(bool on) {
    MUST(xc_shadow_control(
        xc, domain, on ? XEN_DOMCTL_SHADOW_OP_ENABLE_LOGDIRTY : XEN_DOMCTL_SHADOW_OP_OFF, NULL, 0));
}

int main(int argc, char** argv) {
    xc = xc_interface_open(NULL, NULL, 0);
    if (argc < 3 || !xc) {
        errx(2, "usage: xen-probe DOMAIN state|digest FRAME COUNT|translate ADDRESS|log-dirty 0|1|"
                "reset FRAME COUNT...|monitor|walk-in-xen");
    }
    domain = strtoul(argv[1], NULL, 0);
    const uint64_t first = argc > 3 ? strtoull(argv[3], NULL, 0) : 0;
    const uint64_t second = argc > 4 ? strtoull(argv[4], NULL, 0) : 0;
    if (strcmp(argv[2], "state") == 0) {
        print_state();
    } else if (strcmp(argv[2], "digest") == 0) {
        print_digest(first, second);
    } else if (strcmp(argv[2], "translate") == 0) {
        printf("%lu\n", xc_translate_foreign_address(xc, domain, 0, first));
    } else if (strcmp(argv[2], "log-dirty") == 0) {
        log_dirty(first != 0);
    } else if (strcmp(argv[2], "reset") == 0) {
        for (int i = 3; i + 1 < argc; i += 2) {
            MUST(xc_set_mem_access(xc, domain, XENMEM_access_rwx, strtoull(argv[i], NULL, 0),
                                   strtoul(argv[i + 1], NULL, 0)));
        }
    } else if (strcmp(argv[2], "walk-in-xen") == 0) {
        MUST(xc_monitor_inguest_pagefault(xc, domain, true));
    } else if (strcmp(argv[2], "monitor") == 0) { // It takes the event ring, until its input ends.
        uint32_t port = 0;
        MUST(xc_monitor_enable(xc, domain, &port) ? 0 : -1);
        getchar();
        MUST(xc_monitor_disable(xc, domain));
    } else {
        errx(2, "no such command: %s", argv[2]);
    }
}
