#include "hypervisor.h"

#include "machine.h"

enum {
    VENDOR_LEAF = 0,
    FEATURE_LEAF = 1,
    HYPERVISOR_BIT = 31,
    FIRST_HYPERVISOR_LEAF = 0x40000000,
    HYPERVISOR_LEAVES_END = 0x40010000,
    HYPERVISOR_LEAF_STEP = 0x100,
};

static BOOLEAN spells(const char* name, unsigned first, unsigned second, unsigned third) {
    const unsigned words[] = {first, second, third};
    for (unsigned i = 0; i < sizeof words; i++) {
        if ((char)(words[i / 4] >> i % 4 * 8) != name[i]) {
            return FALSE;
        }
    }
    return TRUE;
}

BOOLEAN vmcall_reaches_xen(void) {
    struct cpuid id;
    read_cpuid(VENDOR_LEAF, &id);
    if (!spells("GenuineIntel", id.ebx, id.edx, id.ecx)) {
        return FALSE;
    }
    // Without this bit, the hypervisor's leaves hold whatever the CPU likes.
    read_cpuid(FEATURE_LEAF, &id);
    if ((id.ecx >> HYPERVISOR_BIT & 1) == 0) {
        return FALSE;
    }
    // Xen moves its own leaves up when it also offers Hyper-V's interface, as it does to Windows.
    for (unsigned leaf = FIRST_HYPERVISOR_LEAF; leaf < HYPERVISOR_LEAVES_END;
         leaf += HYPERVISOR_LEAF_STEP) {
        read_cpuid(leaf, &id);
        if (spells("XenVMMXenVMM", id.ebx, id.ecx, id.edx)) {
            return TRUE;
        }
    }
    return FALSE;
}
