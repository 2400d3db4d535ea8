#include "memory/virtual_memory.hpp"

#include <cstring>

#include "base/error.hpp"

namespace vesper {

Page& page_at(PhysicalMemory& memory, Gfn frame) {
    Page* page = memory.find(frame);
    if (page == nullptr) {
        throw GuestFault("frame {:#x} is not RAM", frame.value);
    }
    return *page;
}

uint64_t* table_at(PhysicalMemory& memory, Gfn frame) {
    return reinterpret_cast<uint64_t*>(page_at(memory, frame).data());
}

[[gnu::always_inline]] static inline std::optional<VirtualMemory::Leaf>
walk(PhysicalMemory& memory, Gfn table, Va address) {
#pragma GCC unroll 4
    for (unsigned level = VESPER_ROOT_LEVEL; level > 0; level--) {
        const auto* entries = reinterpret_cast<const uint64_t*>(memory.find(table));
        const uint64_t entry =
            entries != nullptr ? load_entry(entries[vesper_entry_index(address.value, level)]) : 0;
        if ((entry & VESPER_PRESENT) == 0) {
            return std::nullopt;
        }
        if (vesper_is_leaf(entry, level)) {
            return VirtualMemory::Leaf{table, level, entry};
        }
        table = frame_in(entry);
    }
    return std::nullopt;
}

std::optional<VirtualMemory::Leaf> VirtualMemory::leaf(Va address) const {
    return walk(*memory_, root_, address);
}

const uint8_t* VirtualMemory::within_page(Va address, size_t size) const {
    const size_t offset = address.value % page_size;
    const auto found = offset + size <= page_size ? walk(*memory_, root_, address) : std::nullopt;
    const Page* page =
        found ? memory_->find(
                    frame_of(Gpa{vesper_leaf_address(found->entry, found->level, address.value)}))
              : nullptr;
    return page != nullptr ? &(*page)[offset] : nullptr;
}

std::optional<Gpa> VirtualMemory::find(Va address) const {
    if (const auto found = leaf(address)) {
        return Gpa{vesper_leaf_address(found->entry, found->level, address.value)};
    }
    return std::nullopt;
}

Gpa VirtualMemory::translate(Va address) const {
    if (const auto physical = find(address)) {
        return *physical;
    }
    throw GuestFault("address {:#x} is not mapped", address.value);
}

size_t VirtualMemory::read_some(Va address, std::span<uint8_t> bytes) const {
    size_t done = 0;
    while (done < bytes.size()) {
        const auto physical = find(address + done);
        const Page* page = physical ? memory_->find(frame_of(*physical)) : nullptr;
        if (page == nullptr) {
            break;
        }
        const size_t offset = physical->value % page_size;
        const size_t part = std::min(bytes.size() - done, page_size - offset);
        std::memcpy(&bytes[done], &(*page)[offset], part);
        done += part;
    }
    return done;
}

void VirtualMemory::read(Va address, std::span<uint8_t> bytes) const {
    if (read_some(address, bytes) != bytes.size()) {
        throw GuestFault("address {:#x} is not mapped", address.value);
    }
}

std::string VirtualMemory::read_string(Va address, size_t limit) const {
    std::string text;
    while (text.size() < limit) {
        const Va next = address + text.size();
        const size_t room = std::min(limit - text.size(), page_size - next.value % page_size);
        const auto* part = reinterpret_cast<const char*>(within_page(next, room));
        const size_t length = part != nullptr ? strnlen(part, room) : 0;
        if (length > 0) {
            text.append(part, length);
        }
        if (length < room) {
            break;
        }
    }
    text.resize(std::strlen(text.c_str())); // It may have changed as we read it.
    return text;
}

uint64_t& VirtualMemory::word(Va address) const {
    const Gpa physical = translate(address);
    return table_at(*memory_, frame_of(physical))[physical.value % page_size / sizeof(uint64_t)];
}

} // namespace vesper
