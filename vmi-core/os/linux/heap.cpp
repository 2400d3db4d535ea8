// The kernel knows only the heap that brk grows. The rest of glibc's is known by its headers.
#include "os/linux/heap.hpp"

#include "os/linux/tasks.hpp"

namespace vesper::lnx {
namespace {

constexpr uint64_t arena_size = 64 << 20;
constexpr uint64_t chunk_reach = 64 << 20; // How far below an address we look for its header.

// Zero if it is not mapped.
template <class T>
T header_at(const VirtualMemory& memory, Va address) {
    return memory.find(address) ? memory.read<T>(address) : T{};
}

// Each thread's heap is aligned to its greatest size, and its arena follows the first such header.
bool is_in_arena(const VirtualMemory& memory, Va address) {
    struct HeapInfo {
        uint64_t arena, previous, size, accessible;
    };
    const Va base = address - address.value % arena_size;
    const auto heap = header_at<HeapInfo>(memory, base);
    return heap.arena != 0 && heap.arena % arena_size <= 2 * sizeof heap &&
           heap.previous % arena_size == 0 && heap.size != 0 && heap.size <= heap.accessible &&
           heap.accessible % page_size == 0 && heap.accessible <= arena_size &&
           address - base < heap.accessible;
}

// A large block has a mapping of its own, which starts with its size and the flag IS_MMAPPED.
bool is_in_mapped_chunk(const VirtualMemory& memory, const Region& region, Va address) {
    struct Chunk {
        uint64_t padding, size;
    };
    constexpr uint64_t is_mmapped = 2;
    const uint64_t reach = std::min(page_of(address) - region.range.begin, chunk_reach);
    for (uint64_t distance = 0; distance <= reach; distance += page_size) {
        const auto chunk = header_at<Chunk>(memory, page_of(address) - distance);
        if (chunk.padding == 0 && chunk.size % page_size == is_mmapped && chunk.size > page_size &&
            chunk.size < user_range.size()) {
            return distance < chunk.size - is_mmapped;
        }
    }
    return false;
}

} // namespace

bool is_heap(const Kernel& kernel, SpaceId space, const Region& region, Va address) {
    const auto& at = kernel.layout.provenance;
    if (!at) {
        return region.written && region.writable && !region.executable; // It could be.
    }
    const Va start = page_of(kernel.pointer(mm_of(space) + at->mm_heap));
    if (Range{start, kernel.pointer(mm_of(space) + at->mm_heap_end)}.overlaps(
            page_range(address))) {
        return true;
    }
    const VirtualMemory memory(kernel.physical, root_of(kernel, space));
    return region.written && region.accessible &&
           (is_in_arena(memory, address) || is_in_mapped_chunk(memory, region, address));
}

} // namespace vesper::lnx
