#pragma once

#include <map>
#include <vector>

#include "xen/reserved_frames.hpp"

namespace vesper {

// Gives the agent's view rights to a block of our frames.
void grant(View& view, const ReservedFrames::Block& block, Access access);

// The lower half of the agent's addresses is its own. The upper has what it needs of the guest's.
constexpr bool in_upper_half(Va address) {
    return address.value >= 0xffff800000000000;
}

// Builds the agent's own page tables. They allow everything, and leave it to the view to refuse.
// They are never read back, since a guest's kernel has ways to write them.
class AgentSpace {
public:
    AgentSpace(ReservedFrames& reserved, View& view);

    Gpa root() const { return root_.address(); }
    // Maps frames at their physical addresses.
    void map_identity(Frames frames);

    // These three are for the upper half.
    void map_page(Va page, Gfn frame);
    // Has the agent read this word here.
    void put(Va address, uint64_t word);
    size_t upper_frames() const;
    // Keeps the frames for the next mappings. No vCPU may be in the agent.
    void clear_upper_half();

private:
    // The first address that a frame covers, and its level as a table or else zero.
    using Location = std::pair<Va, unsigned>;

    ReservedFrames::Block blank_frame();
    uint64_t* frame_at(Va address, unsigned level);
    uint64_t& entry_for(Va address, unsigned level);

    ReservedFrames& reserved_;
    View& view_;
    std::vector<ReservedFrames::Block> spare_;
    ReservedFrames::Block root_;
    std::map<Location, ReservedFrames::Block> frames_;
};

} // namespace vesper
