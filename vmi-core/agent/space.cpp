#include "agent/space.hpp"

#include "memory/virtual_memory.hpp"

namespace vesper {
namespace {

// The tables are read-only in the agent's view, so the walker must find nothing to set.
constexpr uint64_t flags = VESPER_PRESENT | VESPER_WRITABLE | VESPER_ACCESSED | VESPER_DIRTY;

} // namespace

void grant(View& view, const ReservedFrames::Block& block, Access access) {
    std::vector<FrameAccess> changes;
    for (Gfn frame = block.frames.begin; frame < block.frames.end; frame += 1) {
        changes.push_back({frame, access});
    }
    view.set(changes);
}

AgentSpace::AgentSpace(ReservedFrames& reserved, View& view)
    : reserved_(reserved), view_(view), root_(blank_frame()) {}

ReservedFrames::Block AgentSpace::blank_frame() {
    if (spare_.empty()) {
        spare_.push_back(reserved_.allocate(1));
        grant(view_, spare_.back(), Access::r);
    }
    const ReservedFrames::Block block = spare_.back();
    spare_.pop_back();
    *block.pages = {};
    return block;
}

uint64_t* AgentSpace::frame_at(Va address, unsigned level) {
    auto* words = reinterpret_cast<uint64_t*>(root_.pages);
    for (unsigned at = VESPER_ROOT_LEVEL; at > level; at--) {
        const uint64_t span = entry_span(at);
        const Location place{address - address.value % span, at - 1};
        auto next = frames_.find(place);
        if (next == frames_.end()) {
            next = frames_.emplace(place, blank_frame()).first;
            words[vesper_entry_index(address.value, at)] = next->second.address().value | flags;
        }
        words = reinterpret_cast<uint64_t*>(next->second.pages);
    }
    return words;
}

uint64_t& AgentSpace::entry_for(Va address, unsigned level) {
    return frame_at(address, level)[vesper_entry_index(address.value, level)];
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

void AgentSpace::put(Va address, uint64_t word) {
    frame_at(address, 0)[address.value % page_size / sizeof word] = word;
}

size_t AgentSpace::upper_frames() const {
    return std::ranges::count_if(
        frames_, [](const auto& frame) { return in_upper_half(frame.first.first); });
}

void AgentSpace::clear_upper_half() {
    std::fill(root_.pages->begin() + page_size / 2, root_.pages->end(), 0);
    std::erase_if(frames_, [this](const auto& frame) {
        const bool upper = in_upper_half(frame.first.first);
        if (upper) {
            spare_.push_back(frame.second);
        }
        return upper;
    });
}

} // namespace vesper
