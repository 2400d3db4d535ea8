#pragma once

#include "memory/budget.hpp"
#include "os/guest_os.hpp"

namespace vesper {

// In the steps that a quota counts.
constexpr uint64_t cost_of_lookup = 16;
constexpr uint64_t cost_of_page = 40; // Mostly Xen's, in changing its permissions.

// Reads one process's mappings and memory, and counts the work against its quota.
class ProcessMemory {
public:
    // How many bytes of code an alert shows.
    static constexpr size_t code_shown = 32;

    ProcessMemory(const GuestOs& os, PhysicalMemory& physical, SpaceId space,
                  std::shared_ptr<Quota> quota)
        : os_(os), physical_(physical), space_(space), quota_(std::move(quota)) {}

    SpaceId space() const { return space_; }
    Quota& quota() const { return *quota_; }
    // An empty reservation against that quota.
    Reservation reservation(Resource resource) const { return {quota_, resource}; }

    std::optional<Region> region_at(Va address) const;
    // None, if they are too many or the process has had its share of the event.
    std::optional<std::vector<Region>> regions_in(Range range) const;
    // Whether no other process can write a frame that is mapped in a region.
    bool is_private(const Region& region, Gfn frame) const;

    // As many of the bytes as are mapped.
    std::string bytes_at(Gfn root, Va address, size_t count) const;
    std::string code_at(Gfn root, Va address) const { return bytes_at(root, address, code_shown); }

    // Has the guest read part of a file back in, by a page fault on the process's own mapping of
    // it. Returns false if there is no such mapping.
    bool page_in(Event& event, const File& file, uint64_t offset) const;

private:
    const GuestOs& os_;
    PhysicalMemory& physical_;
    SpaceId space_;
    std::shared_ptr<Quota> quota_;
};

// How often in a row an instruction may be sent back with page_in(). Memory pressure can evict a
// page again before we read it, and each thread that runs the code counts.
constexpr unsigned page_in_limit = 256;

} // namespace vesper
