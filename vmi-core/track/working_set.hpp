#pragma once

#include <bitset>
#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "xen/machine.hpp"

namespace vesper {

// Finds hot pages by the accessed bits of a guest's own tables, which reads set as well as writes.
// It clears no other bit. The guest must be paused for each call, and its TLBs flushed afterwards.
class WorkingSet {
public:
    // In pages.
    struct Count {
        uint64_t mapped = 0;
        uint64_t touched = 0; // Since the last sample.
        uint64_t hot = 0;
        uint64_t hot_in_huge_pages = 0; // One bit stands for 512 of these.
    };
    enum class Key {
        address, // For one process, whose pages may move between frames.
        frame,   // For many, which may share them.
    };

    // `progress` is called for each table.
    WorkingSet(PhysicalMemory& memory, uint64_t ram_pages, Key key, uint8_t threshold,
               std::function<void()> progress)
        : memory_(memory), ram_pages_(ram_pages), key_(key), threshold_(threshold),
          progress_(std::move(progress)) {}

    // The first only clears the bits, since they may be of any age.
    Count sample(const std::vector<Gfn>& roots);
    uint64_t samples() const { return samples_; }

    // What the kernel has mapped for itself, apart from any mapping of all RAM, and its page tables
    // and those of the last sample.
    uint64_t kernel_footprint(Gfn root);

private:
    struct Block {
        std::array<uint8_t, 512> times{};
        uint64_t sample = ~uint64_t{0}; // That the next two are of.
        std::bitset<512> mapped;
        std::bitset<512> touched;
    };
    using Visit = std::function<void(Va, unsigned level, uint64_t& entry)>;

    void walk(Gfn table, unsigned level, Va base, Interval<unsigned> indexes, const Visit& visit);
    void count_leaf(Va address, unsigned level, uint64_t& entry);
    Block& block_of(uint64_t page);

    PhysicalMemory& memory_;
    uint64_t ram_pages_;
    Key key_;
    uint8_t threshold_;
    std::function<void()> progress_;
    std::unordered_map<uint64_t, Block> blocks_;
    std::unordered_set<Gfn> tables_; // Met in this sample.
    Count count_;
    uint64_t visited_ = 0;
    uint64_t samples_ = 0;
};

} // namespace vesper
