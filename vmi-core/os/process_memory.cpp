#include "os/process_memory.hpp"

#include "memory/virtual_memory.hpp"
#include "trap/faults.hpp"

namespace vesper {

std::optional<Region> ProcessMemory::region_at(Va address) const {
    quota_->spend(cost_of_lookup);
    const auto found = os_.regions(space_, {address, address + 1});
    return found.empty() ? std::nullopt : std::optional(found.front());
}

std::optional<std::vector<Region>> ProcessMemory::regions_in(Range range) const {
    try {
        if (quota_->may_work(cost_of_lookup)) {
            return os_.regions(space_, range);
        }
    } catch (const PastLimit& limit) {
        quota_->pass(limit);
    }
    return std::nullopt;
}

bool ProcessMemory::is_private(const Region& region, Gfn frame) const {
    return region.backing == Region::Backing::anonymous ||
           os_.ownership(frame) != GuestOs::Ownership::not_private;
}

std::string ProcessMemory::bytes_at(Gfn root, Va address, size_t count) const {
    std::string bytes(count, '\0');
    bytes.resize(VirtualMemory(physical_, root)
                     .read_some(address, {reinterpret_cast<uint8_t*>(bytes.data()), count}));
    return bytes;
}

bool ProcessMemory::page_in(Event& event, const File& file, uint64_t offset) const {
    for (const Region& other : regions_in(user_range).value_or(std::vector<Region>{})) {
        if (other.backing == Region::Backing::file && other.file.same_as(file) &&
            other.accessible && offset >= other.offset &&
            offset - other.offset < other.range.size()) {
            event.reply.exception = missing_page(other.range.begin + (offset - other.offset));
            return true;
        }
    }
    return false;
}

} // namespace vesper
