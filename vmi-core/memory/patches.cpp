#include "memory/patches.hpp"

#include "base/error.hpp"
#include "memory/virtual_memory.hpp"

namespace vesper {
namespace {

uint64_t& word_in(Page& page, Gpa address) {
    return reinterpret_cast<uint64_t*>(page.data())[address.value % page_size / sizeof(uint64_t)];
}

} // namespace

void Patches::undo(PhysicalMemory& memory, Journal& journal) {
    for (Journal::Patch& patch : journal.patches) {
        Page* page = patch.address ? memory.find(frame_of(patch.address)) : nullptr;
        // A word that the guest has since made its own stays so.
        if (page != nullptr && word_in(*page, patch.address) == patch.patched) {
            word_in(*page, patch.address) = patch.original;
        }
        note(patch.address, Gpa{});
    }
}

void Patches::add(Gpa address, uint64_t value) {
    uint64_t& word = word_in(page_at(memory_, frame_of(address)), address);
    const auto slot = std::ranges::find(journal_.patches, Gpa{}, &Journal::Patch::address);
    if (!address || slot == journal_.patches.end()) {
        throw GuestFault("a change to address {:#x} cannot be journalled", address.value);
    }
    *slot = {Gpa{}, word, value};
    note(slot->address, address);
    word = value;
}

} // namespace vesper
