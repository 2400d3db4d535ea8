#pragma once

#include <map>

#include "xen/annex.hpp"

namespace vesper {

// Gives the agent's view rights to a block of our frames.
void grant(View& view, const Annex::Block& block, Access access);

// Builds the agent's own page tables. They allow everything, and leave it to the view to refuse.
class AgentSpace {
public:
    AgentSpace(Annex& annex, View& view);

    Gpa root() const { return root_.address(); }
    // Maps frames at their physical addresses.
    void map_identity(Frames frames);
    void map_page(Va page, Gfn frame);

private:
    Annex::Block new_table();
    uint64_t& entry_for(Va address, unsigned level);

    Annex& annex_;
    View& view_;
    Annex::Block root_;
    std::map<uint64_t, Page*> tables_; // By the entry that leads to each.
};

} // namespace vesper
