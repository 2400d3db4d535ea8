#include "agent/space.hpp"

#include "vesper/paging.h"

namespace vesper {
namespace {

// The tables are read-only in the agent's view, so the walker must find nothing to set.
constexpr uint64_t flags = VESPER_PRESENT | VESPER_WRITABLE | VESPER_ACCESSED | VESPER_DIRTY;

} // namespace

void grant(View& view, const Annex::Block& block, Access access) {
    std::vector<FrameAccess> changes;
    for (Gfn frame = block.frames.begin; frame < block.frames.end; frame += 1) {
        changes.push_back({frame, access});
    }
    view.set(changes);
}

AgentSpace::AgentSpace(Annex& annex, View& view) : annex_(annex), view_(view), root_(new_table()) {}

Annex::Block AgentSpace::new_table() {
    const Annex::Block table = annex_.allocate(1);
    grant(view_, table, Access::r);
    return table;
}

uint64_t& AgentSpace::entry_for(Va address, unsigned level) {
    Page* table = root_.pages;
    for (unsigned at = VESPER_ROOT_LEVEL;; at--) {
        uint64_t& entry = reinterpret_cast<uint64_t*>(table)[vesper_entry_index(address.value, at)];
        if (at == level) {
            return entry;
        }
        if (entry == 0) {
            const Annex::Block next = new_table();
            entry = next.address().value | flags;
            tables_[entry] = next.pages;
        }
        table = tables_.at(entry);
    }
}

void AgentSpace::map_identity(Frames frames) {
    constexpr uint64_t large = VESPER_ENTRIES * page_size;
    const uint64_t end = address_of(frames.end).value;
    for (uint64_t at = address_of(frames.begin).value / large * large; at < end; at += large) {
        entry_for(Va{at}, 2) = at | flags | VESPER_LARGE;
    }
}

void AgentSpace::map_page(Va page, Gfn frame) {
    entry_for(page, 1) = address_of(frame).value | flags;
}

} // namespace vesper
