#include "track/working_set.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "memory/virtual_memory.hpp"

namespace vesper {
namespace {

constexpr size_t table_limit = 1 << 17;
constexpr size_t block_limit = 1 << 17;  // 256 GiB, and 85 MiB of ours.
constexpr uint64_t page_limit = 1 << 28; // Counted each time that they are mapped.
constexpr size_t stretch_limit = 1 << 22;

uint64_t pages_in_leaf(unsigned level) {
    return entry_span(level) / page_size;
}

Gfn first_frame_of(uint64_t entry, unsigned level) {
    return frame_of(Gpa{vesper_leaf_address(entry, level, 0)});
}

} // namespace

// NOLINTNEXTLINE(misc-no-recursion): as deep as the page tables.
void WorkingSet::walk(Gfn table, unsigned level, Va base, Interval<unsigned> indexes,
                      const Visit& visit) {
    if (tables_.size() == table_limit) {
        throw PastLimit("working_set", table_limit, "page tables");
    }
    memory_.trim();
    progress_();
    auto* entries =
        tables_.insert(table).second ? reinterpret_cast<uint64_t*>(memory_.find(table)) : nullptr;
    for (unsigned i = indexes.begin; entries != nullptr && i < indexes.end; i++) {
        const uint64_t entry = load_entry(entries[i]);
        if ((entry & VESPER_PRESENT) == 0) {
            continue;
        }
        const Va address = base + i * entry_span(level);
        if (vesper_is_leaf(entry, level)) {
            visit(address, level, entries[i]);
        } else {
            walk(frame_in(entry), level - 1, address, {0, VESPER_ENTRIES}, visit);
            entries = reinterpret_cast<uint64_t*>(memory_.find(table));
        }
    }
}

WorkingSet::Block& WorkingSet::block_of(uint64_t page) {
    Block& block = blocks_[page / VESPER_ENTRIES];
    if (blocks_.size() > block_limit) {
        throw PastLimit("working_set", block_limit, "blocks of 2 MiB in use");
    }
    if (std::exchange(block.sample, samples_) != samples_) {
        block.mapped.reset();
        block.touched.reset();
    }
    return block;
}

void WorkingSet::count_leaf(Va address, unsigned level, uint64_t& entry) {
    const Gfn frame = first_frame_of(entry, level);
    if ((entry & VESPER_USER) == 0 || !memory_.is_ram(frame)) {
        return;
    }
    const bool accessed = (entry & VESPER_ACCESSED) != 0;
    if (accessed) {
        __atomic_fetch_and(&entry, ~VESPER_ACCESSED, __ATOMIC_SEQ_CST);
    }
    const uint64_t first = key_ == Key::frame ? frame.value : address.value / page_size;
    const uint64_t end = first + pages_in_leaf(level);
    for (uint64_t page = first; page < end;) {
        Block& block = block_of(page);
        do {
            const size_t index = page % VESPER_ENTRIES;
            count_.mapped += block.mapped[index] ? 0 : 1;
            block.mapped[index] = true;
            if (accessed && samples_ > 0 && !block.touched[index]) {
                block.touched[index] = true;
                count_.touched++;
                if (block.times[index] < threshold_ && ++block.times[index] == threshold_) {
                    count_.hot++;
                    count_.hot_in_huge_pages += level > 1 ? 1 : 0;
                }
            }
        } while (++page < end && page % VESPER_ENTRIES != 0);
    }
    // Or a guest could map its RAM in gigabytes, over and over.
    if ((visited_ += pages_in_leaf(level)) > page_limit) {
        throw PastLimit("working_set", page_limit, "mapped pages");
    }
}

WorkingSet::Count WorkingSet::sample(const std::vector<Gfn>& roots) {
    tables_.clear();
    count_.mapped = count_.touched = visited_ = 0;
    for (const Gfn root : roots) {
        walk(root, VESPER_ROOT_LEVEL, Va{0}, {0, VESPER_USER_ENTRIES},
             [this](Va address, unsigned level, uint64_t& entry) {
                 count_leaf(address, level, entry);
             });
    }
    samples_++;
    return count_;
}

uint64_t WorkingSet::kernel_footprint(Gfn root) {
    // A mapping of all RAM has one distance between its addresses and its frames.
    struct Stretch {
        uint64_t distance;
        Frames frames;
    };
    std::vector<Stretch> stretches;
    tables_.erase(root); // On Windows it is a process's.
    walk(root, VESPER_ROOT_LEVEL, Va{0}, {VESPER_USER_ENTRIES, VESPER_ENTRIES},
         [&](Va address, unsigned level, uint64_t& entry) {
             const Gfn first = first_frame_of(entry, level);
             const Stretch next{address.value / page_size - first.value,
                                {first, first + pages_in_leaf(level)}};
             if (!stretches.empty() && stretches.back().distance == next.distance &&
                 stretches.back().frames.end == first) {
                 stretches.back().frames.end = next.frames.end;
             } else if (memory_.is_ram(first)) {
                 stretches.push_back(next);
             }
             if (stretches.size() > stretch_limit) {
                 throw PastLimit("working_set", stretch_limit, "mappings in the kernel");
             }
         });
    std::unordered_map<uint64_t, uint64_t> at_distance;
    for (const Stretch& stretch : stretches) {
        at_distance[stretch.distance] += stretch.frames.size();
    }
    std::erase_if(stretches, [&](const Stretch& stretch) {
        return at_distance[stretch.distance] > ram_pages_ / 2;
    });
    for (const Gfn table : tables_) {
        stretches.push_back({0, {table, table + 1}});
    }
    std::ranges::sort(stretches, {}, [](const Stretch& stretch) { return stretch.frames.begin; });
    uint64_t pages = 0;
    Gfn counted{};
    for (const Stretch& stretch : stretches) {
        const Gfn end = std::max(counted, stretch.frames.end);
        pages += end.value - std::max(counted, stretch.frames.begin).value;
        counted = end;
    }
    return pages;
}

} // namespace vesper
