#include "os/windows/locate.hpp"

#include "base/error.hpp"
#include "image/pe.hpp"
#include "memory/virtual_memory.hpp"
#include "vesper/paging.h"

namespace vesper::nt {
namespace {

constexpr uint64_t image_limit = uint64_t{64} << 20;
// The boot loader makes the first root, in low memory, and the System process keeps it.
constexpr Frames low_memory{Gfn{1}, Gfn{0x4000}};
constexpr Range image_space{Va{0xfffff80000000000}, Va{0xfffff88000000000}};
// Pages looked at and fields read, in all, however many roots lead to however many.
constexpr int64_t search_limit = 1 << 22;
constexpr int64_t cost_of_read = 8;
constexpr int64_t cost_of_fault = 64;

// Windows reaches its page tables through an entry of each root that points back at that root.
bool maps_itself(PhysicalMemory& memory, Gfn frame) {
    const auto* entries = reinterpret_cast<const uint64_t*>(memory.find(frame));
    return entries != nullptr &&
           std::any_of(entries + VESPER_USER_ENTRIES, entries + VESPER_ENTRIES,
                       [&](uint64_t entry) {
                           return (entry & (VESPER_PRESENT | VESPER_USER)) == VESPER_PRESENT &&
                                  frame_in(entry) == frame;
                       });
}

std::optional<Location> kernel_at(PhysicalMemory& memory, Gfn root, Va base, int64_t& budget) {
    const VirtualMemory space(memory, root);
    std::array<uint8_t, 2> magic{};
    if (space.read_some(base, magic) != magic.size() || magic[0] != 'M' || magic[1] != 'Z') {
        return std::nullopt;
    }
    try {
        const auto read = [&](uint64_t offset, std::span<uint8_t> bytes) {
            budget -= cost_of_read;
            space.read(base + offset, bytes);
        };
        const auto pe = PeFile::open({read, image_limit, true});
        const auto pdb = pe ? pe->pdb() : std::nullopt;
        if (pdb && pdb->name == "ntkrnlmp.pdb") {
            return Location{root, base, pdb->id, Va{}};
        }
    } catch (const GuestFault&) { // Some other image, paged out.
        budget -= cost_of_fault;
    }
    return std::nullopt;
}

// NOLINTNEXTLINE(misc-no-recursion): one call for each level.
std::optional<Location> search(PhysicalMemory& memory, Gfn root, uint64_t entry, unsigned level,
                               Va start, int64_t& budget) {
    const uint64_t span = entry_span(level);
    if ((entry & VESPER_PRESENT) == 0) {
        return std::nullopt;
    }
    const bool leaf = vesper_is_leaf(entry, level);
    const auto* entries =
        leaf ? nullptr : reinterpret_cast<const uint64_t*>(memory.find(frame_in(entry)));
    const uint64_t count = leaf ? span / page_size : entries != nullptr ? VESPER_ENTRIES : 0;
    for (uint64_t i = 0; i < count && budget > 0; i++) {
        budget--;
        if (auto found = leaf ? kernel_at(memory, root, start + i * page_size, budget)
                              : search(memory, root, entries[i], level - 1,
                                       start + i * (span / VESPER_ENTRIES), budget)) {
            return found;
        }
    }
    return std::nullopt;
}

} // namespace

// The image begins somewhere below SYSCALL's target. With KVA shadow, a vCPU in user mode has a
// root that maps that target and little else, so we then look for a root that maps it to the same
// frame.
std::optional<Location> locate(PhysicalMemory& memory, const CpuState& cpu) {
    const Gfn current = frame_in(cpu.cr3);
    const auto entry = VirtualMemory(memory, current).find(cpu.syscall_entry);
    int64_t budget = search_limit;
    const auto search_below = [&](Gfn root) {
        std::optional<Location> found;
        for (uint64_t back = 0; !found && back < image_limit && budget > 0;
             back += page_size, budget--) {
            found = kernel_at(memory, root, page_of(cpu.syscall_entry) - back, budget);
        }
        return found;
    };
    auto found = search_below(current);
    for (Gfn root = low_memory.begin; !found && root < low_memory.end; root += 1) {
        if (maps_itself(memory, root) &&
            VirtualMemory(memory, root).find(cpu.syscall_entry) == entry) {
            found = search_below(root);
        }
    }
    if (found) {
        found->idt = cpu.idt;
    }
    return found;
}

std::optional<Location> locate(PhysicalMemory& memory, Frames frames) {
    const unsigned index = vesper_entry_index(image_space.begin.value, VESPER_ROOT_LEVEL);
    int64_t budget = search_limit;
    for (Gfn root = frames.begin; root < frames.end; root += 1) {
        if (maps_itself(memory, root)) {
            if (auto found = search(memory, root, table_at(memory, root)[index], VESPER_ROOT_LEVEL,
                                    image_space.begin, budget)) {
                return found;
            }
        }
    }
    return std::nullopt;
}

} // namespace vesper::nt
