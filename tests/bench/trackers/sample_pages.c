// sample-pages DOMAIN ADDRESS PAGES ROUNDS: in dom0, estimates how much of an area is in use from
// 100 random pages a second, and prints the mean. The area's process must be the one that is
// running.
#define XC_WANT_COMPAT_MAP_FOREIGN_API
#include <err.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xenctrl.h>

#include <xen/hvm/save.h>

#include "vesper/paging.h"

enum { SAMPLE = 100 };

static xc_interface* xc;
static uint32_t domain;

// Null if it is not mapped. Its table stays mapped here.
static uint64_t* leaf_of(uint64_t root, uint64_t address) {
    uint64_t entry = root;
    for (unsigned level = VESPER_ROOT_LEVEL;; level--) {
        uint64_t* table = xc_map_foreign_range(xc, domain, XC_PAGE_SIZE, PROT_READ | PROT_WRITE,
                                               (entry & VESPER_FRAME) / XC_PAGE_SIZE);
        if (!table || level == 1) {
            return table ? &table[vesper_entry_index(address, 1)] : NULL;
        }
        entry = table[vesper_entry_index(address, level)];
        munmap(table, XC_PAGE_SIZE);
        if ((entry & VESPER_PRESENT) == 0) {
            return NULL;
        }
    }
}

int main(int argc, char** argv) {
    xc = xc_interface_open(NULL, NULL, 0);
    if (argc != 5 || !xc) {
        errx(2, "usage: sample-pages DOMAIN ADDRESS PAGES ROUNDS");
    }
    domain = strtoul(argv[1], NULL, 0);
    const uint64_t area = strtoull(argv[2], NULL, 0);
    const long pages = strtol(argv[3], NULL, 0);
    const long rounds = strtol(argv[4], NULL, 0);
    struct hvm_hw_cpu cpu;
    do {
        usleep(10000);
        xc_domain_hvm_getcontext_partial(xc, domain, HVM_SAVE_CODE(CPU), 0, &cpu, sizeof cpu);
    } while (!leaf_of(cpu.cr3, area));
    long used = 0;
    for (long round = 0; round < rounds; round++) {
        uint64_t* leaves[SAMPLE];
        for (int i = 0; i < SAMPLE; i++) {
            leaves[i] = leaf_of(cpu.cr3, area + random() % pages * XC_PAGE_SIZE);
            __atomic_fetch_and(leaves[i], ~VESPER_ACCESSED, __ATOMIC_SEQ_CST);
        }
        sleep(1); // The guest shares our CPU, so its TLB is empty when it next runs.
        for (int i = 0; i < SAMPLE; i++) {
            used += (*leaves[i] & VESPER_ACCESSED) != 0;
        }
    }
    printf("%ld\n", used * pages / rounds / SAMPLE);
}
