#include "os/linux/regions.hpp"

#include "base/error.hpp"
#include "os/linux/files.hpp"

namespace vesper::lnx {
namespace {

// Sixteen times Linux's default limit on mappings.
constexpr size_t visit_limit = 1 << 20;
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
    region.executable = (flags & vm_exec) != 0;
    region.writable = (flags & vm_write) != 0;
    region.grows = (flags & vm_grows_down) != 0;
    region.offset = page_offset * page_size;
    if ((flags & vm_may_share) != 0) {
        region.backing = Region::Backing::shared;
    } else if (file) {
        const Va mapping = kernel.pointer(file + kernel.layout.file_mapping);
        const Va inode = kernel.pointer(mapping + kernel.layout.mapping_host);
        region.backing = Region::Backing::shared;
        if (is_ordinary_file(kernel, inode)) {
            region.backing = Region::Backing::file;
            region.file = file_of_inode(kernel, inode);
            region.name_handle = file.value;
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
    };
    const Layout& at = kernel.layout;
    const uint64_t root = kernel.word(mm + at.mm_tree_root);
    std::vector<Pending> pending;
    if (root % 4 == 2 && root > page_size && !range.empty()) {
        pending.push_back({root, true, 0, UINT64_MAX});
    }
    std::vector<Region> found;
    for (size_t visits = 0; !pending.empty(); visits++) {
        const Pending item = pending.back();
        pending.pop_back();
        if (visits == visit_limit) {
            throw GuestFault("a process's mappings are not a tree");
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
            const uint64_t last = implied ? item.last : node.at(pivots + i);
            const uint64_t entry = node.at(slots + i);
            if (entry > page_size && first < range.end.value && last >= range.begin.value) {
                pending.push_back({entry, type != at.maple_leaf, first, last});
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

} // namespace vesper::lnx
