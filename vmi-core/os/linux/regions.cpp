#include "os/linux/regions.hpp"

#include "base/error.hpp"
#include "os/linux/files.hpp"

namespace vesper::lnx {
namespace {

constexpr unsigned height_limit = 31; // Linux's own.
constexpr uint64_t node_size = 256;

Region region_of(const Kernel& kernel, Va mm, Va vma) {
    const Layout& at = kernel.layout;
    Region region =
        make_region(kernel, {kernel.pointer(vma + at.vma_start), kernel.pointer(vma + at.vma_end)},
                    kernel.word(vma + at.vma_flags), kernel.pointer(vma + at.vma_file),
                    kernel.word(vma + at.vma_pgoff));
    region.written = kernel.word(vma + at.vma_anon) != 0;
    if (kernel.pointer(vma + at.vma_private) == kernel.symbol(at.vdso_mapping)) {
        region.backing = Region::Backing::file;
        region.file = file_of_vdso(kernel, kernel.pointer(mm + at.mm_vdso_image));
    }
    return region;
}

} // namespace

Region make_region(const Kernel& kernel, Range range, uint64_t flags, Va file,
                   uint64_t page_offset) {
    Region region;
    region.range = range & user_range;
    region.accessible = (flags & (vm_read | vm_write | vm_exec)) != 0;
    region.executable = (flags & vm_exec) != 0;
    region.writable = (flags & vm_write) != 0;
    region.grows = (flags & vm_grows_down) != 0;
    // Only the page for uprobes is executable, has no file, and can never be read or written.
    region.for_tracing =
        !file && (flags & (vm_exec | vm_may_read | vm_may_write | vm_io)) == (vm_exec | vm_io);
    region.offset = page_offset * page_size;
    const bool shared = (flags & vm_may_share) != 0;
    region.backing = shared || file ? Region::Backing::shared : Region::Backing::anonymous;
    if (const Va inode = file ? inode_of(kernel, file) : Va{}; inode && is_regular(kernel, inode)) {
        region.file = file_of_inode(kernel, inode);
        region.name_handle = file.value;
        if (!shared && is_ordinary_file(kernel, inode)) {
            region.backing = Region::Backing::file;
        }
    }
    return region;
}

// The mappings are in a maple tree. Slot i of a node covers up to and including pivot i, and a
// node's type is in the low bits of the pointer to it.
std::vector<Region> regions(const Kernel& kernel, Va mm, Range range) {
    struct Pending {
        uint64_t entry;
        bool is_node;
        uint64_t first, last;
        unsigned depth;
    };
    const Layout& at = kernel.layout;
    const uint64_t root = kernel.word(mm + at.mm_tree_root);
    std::vector<Pending> pending;
    if (root % 4 == 2 && root > page_size && !range.empty()) {
        pending.push_back({root, true, 0, UINT64_MAX, 0});
    }
    std::vector<Region> found;
    size_t nodes = 0;
    size_t mappings = 0;
    while (!pending.empty()) {
        const Pending item = pending.back();
        pending.pop_back();
        if (item.depth > height_limit) {
            throw GuestFault("a process's mappings are not a tree");
        }
        if (++(item.is_node ? nodes : mappings) > region_limit) {
            throw PastLimit("regions", region_limit, "regions in one look-up");
        }
        if (!item.is_node) {
            if (Region region = region_of(kernel, mm, Va{item.entry});
                region.range.overlaps(range)) {
                found.push_back(region);
            }
            continue;
        }
        const auto node = kernel.memory.read<std::array<uint64_t, node_size / 8>>(
            Va{item.entry - item.entry % node_size});
        const uint64_t type = item.entry >> 3 & 0xf;
        const uint64_t pivots = (type == at.maple_arange ? at.arange_pivots : at.range_pivots) / 8;
        const uint64_t slots = (type == at.maple_arange ? at.arange_slots : at.range_slots) / 8;
        const auto mark = ptrdiff_t(pending.size());
        uint64_t first = item.first;
        for (uint64_t i = 0; pivots + i <= slots && slots + i < node.size(); i++) {
            const bool implied = pivots + i == slots || (i > 0 && node.at(pivots + i) == 0);
            // Slots must not overlap, or one address could lead to every mapping.
            const uint64_t last =
                implied ? item.last : std::clamp(node.at(pivots + i), first, item.last);
            const uint64_t entry = node.at(slots + i);
            if (entry > page_size && first < range.end.value && last >= range.begin.value) {
                pending.push_back({entry, type != at.maple_leaf, first, last, item.depth + 1});
            }
            if (last >= item.last) {
                break;
            }
            first = last + 1;
        }
        std::reverse(pending.begin() + mark, pending.end());
    }
    return found;
}

Region region_at(const Kernel& kernel, Va mm, Va address) {
    const auto found = regions(kernel, mm, {address, address + 1});
    return found.empty() ? Region{} : found.front();
}

bool is_own_stack(const Kernel& kernel, Va mm, const ThreadStack& thread) {
    const Region region = region_at(kernel, mm, thread.pointer - 1);
    if (region.grows || !region.range.contains(thread.control_block) ||
        thread.pointer > thread.control_block) {
        return region.grows;
    }
    // The first thread's control block is in ordinary memory, which has no guard page.
    const Region guard = region_at(kernel, mm, region.range.begin - 1);
    return !guard.range.empty() && !guard.accessible;
}

// A thread's stack is ordinary memory to the kernel, and making part of it executable splits it
// into several mappings. So it is known by its shape: a guard page, then anonymous memory that
// holds the stack pointer, up to the thread's control block.
bool is_stack(const Kernel& kernel, Va mm, Va address, const std::vector<ThreadStack>& threads) {
    constexpr int piece_limit = 16;
    const auto region_at = [&](Va place) { return lnx::region_at(kernel, mm, place); };
    const auto is_piece = [](const Region& region) {
        return region.accessible && region.backing == Region::Backing::anonymous;
    };
    // An empty stack's pointer is one past its end.
    const auto holds = [](Range range, const ThreadStack& thread) {
        return range.contains(thread.pointer - 1);
    };

    const Region own = region_at(address);
    if (own.grows || std::ranges::any_of(threads, std::bind_front(holds, own.range))) {
        return true;
    }
    Range run = own.range;
    Region below = region_at(run.begin - 1);
    for (int pieces = 0; is_piece(below) && pieces < piece_limit; pieces++) {
        run.begin = below.range.begin;
        below = region_at(run.begin - 1);
    }
    if (below.range.empty() || below.accessible) {
        return false;
    }
    Region above = region_at(run.end);
    for (int pieces = 0; is_piece(above) && pieces < piece_limit; pieces++) {
        run.end = above.range.end;
        above = region_at(run.end);
    }
    return std::ranges::any_of(threads, [&](const ThreadStack& thread) {
        return holds(run, thread) && run.contains(thread.control_block) &&
               thread.pointer < thread.control_block && address < thread.control_block;
    });
}

} // namespace vesper::lnx
