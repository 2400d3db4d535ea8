#include "xen/guest_memory.hpp"

#include <sys/mman.h>

#include "base/error.hpp"
#include "xen/libvmi.hpp"
#include "xen/stopwatch.hpp"

namespace vesper {
namespace {

// Each is a mapping of ours, and Linux allows a process 65,530.
constexpr size_t cache_limit = 16384;
constexpr size_t mapping_limit = 60000; // Within an event.
constexpr uint64_t cost_of_mapping = 1024;

} // namespace

void Unmap::operator()(Page* first) const {
    munmap(first, pages * page_size);
}

// LibVMI lifts the guest's memory limit when it starts, and sets a wrong one when it ends.
GuestMemory::GuestMemory(const Domain& domain) : domain_(domain) {
    const uint64_t id = domain.id();
    vmi_init_error_t error{};
    domain.allow_extra_pages(domain.journal().reserved.size());
    const status_t status = vmi_init(&vmi_, VMI_XEN, &id, VMI_INIT_DOMAINID, nullptr, &error);
    domain.allow_extra_pages(domain.journal().reserved.size());
    if (status != VMI_SUCCESS) {
        domain.restore_memory_limit();
        throw Error("guest {}: LibVMI failed with error {}; check that libxenstore.so is installed",
                    domain.name(), int(error));
    }
}

GuestMemory::~GuestMemory() {
    cache_.clear();
    if (domain_.exists()) { // Otherwise LibVMI would print an error about that limit.
        domain_.allow_extra_pages(domain_.journal().reserved.size());
        vmi_destroy(vmi_);
    }
    domain_.restore_memory_limit();
}

// Our own frames lie outside RAM. No pointer of the guest's may lead us into them.
bool GuestMemory::is_ram(Gfn frame) {
    return std::ranges::any_of(domain_.ram(), [&](Frames ram) { return ram.contains(frame); });
}

Page* GuestMemory::find(Gfn frame) {
    effort++;
    const auto& [known, page] = recent_[frame.value % recent_.size()];
    return known == frame && page != nullptr ? page : find_slowly(frame);
}

[[gnu::noinline]] Page* GuestMemory::find_slowly(Gfn frame) {
    if (const auto known = cache_.find(frame); known != cache_.end()) {
        recent_[frame.value % recent_.size()] = {frame, known->second.get()};
        return known->second.get();
    }
    if (!is_ram(frame)) {
        return nullptr;
    }
    // A mapping that failed would pass for a hole in RAM, and a table there would go unwatched.
    if (cache_.size() >= mapping_limit) {
        throw PastLimit("mapped_frames", mapping_limit, "frames read in one event");
    }
    effort += cost_of_mapping;
    Mapping mapping = map({frame, frame + 1});
    return mapping ? cache_.emplace(frame, std::move(mapping)).first->second.get() : nullptr;
}

Mapping GuestMemory::map(Frames frames) {
    std::vector<void*> pages(frames.size());
    const InXen timed;
    if (vmi_mmap_guest_pa(vmi_, address_of(frames.begin).value, pages.size(),
                          PROT_READ | PROT_WRITE, pages.data()) != VMI_SUCCESS) {
        return nullptr;
    }
    return {static_cast<Page*>(pages[0]), Unmap{pages.size()}};
}

void GuestMemory::forget(Gfn frame) {
    recent_[frame.value % recent_.size()] = {};
    cache_.erase(frame);
}

void GuestMemory::forget_all() {
    recent_ = {};
    cache_.clear();
}

void GuestMemory::trim() {
    if (cache_.size() > cache_limit) {
        forget_all();
    }
}

} // namespace vesper
