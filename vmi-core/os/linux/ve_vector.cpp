#include "os/linux/ve_vector.hpp"

#include "base/error.hpp"
#include "vesper/paging.h"

namespace vesper::lnx {
namespace {

constexpr uint64_t nmi_vector = 2;

Gfn table_of_idt(const Kernel& kernel) {
    const auto leaf = kernel.memory.leaf(kernel.idt);
    if (!leaf || leaf->level != 1 || kernel.idt != page_of(kernel.idt)) {
        throw GuestFault("its IDT is not mapped as Linux maps it");
    }
    return leaf->table;
}

} // namespace

GateSite gate_site(const Kernel& kernel) {
    const uint64_t* entries = table_at(kernel.physical, table_of_idt(kernel));
    const Va base = kernel.idt - vesper_entry_index(kernel.idt.value, 1) * page_size;
    const auto nmi =
        kernel.memory.read<InterruptGate>(kernel.idt + nmi_vector * sizeof(InterruptGate));
    // Linux fills every entry here that it will ever use while it boots.
    for (unsigned i = VESPER_ENTRIES - 1; i > 0; i--) {
        if (load_entry(entries[i]) == 0) {
            return {.page = base + i * page_size,
                    .code_selector = selector_of(nmi),
                    .root = kernel.memory.root(),
                    .idt = kernel.idt};
        }
    }
    throw GuestFault("there is no free page beside its IDT");
}

VeVector::VeVector(const Kernel& kernel, Journal& journal, const GateSite& site,
                   const GateCode& gate)
    : patches_(kernel.physical, journal) {
    const InterruptGate descriptor = interrupt_gate(gate.entry, site.code_selector);
    const Gpa vector = kernel.memory.translate(kernel.idt + VESPER_VE_VECTOR * sizeof descriptor);
    patches_.add(address_of(table_of_idt(kernel)) +
                     vesper_entry_index(site.page.value, 1) * sizeof(uint64_t),
                 address_of(gate.frame).value | VESPER_PRESENT | VESPER_ACCESSED);
    patches_.add(vector, descriptor[0]);
    patches_.add(vector + sizeof(uint64_t), descriptor[1]);
}

} // namespace vesper::lnx
