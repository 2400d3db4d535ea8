#include "xen/guest_memory.hpp"

#include <sys/mman.h>

#include "base/error.hpp"
#include "xen/libvmi.hpp"

namespace vesper {
namespace {

// Each is a mapping of ours, and Linux allows a process 65,530.
constexpr size_t cache_limit = 16384;

} // namespace

void Unmap::operator()(Page* first) const {
    munmap(first, pages * page_size);
}

// LibVMI lifts the guest's memory limit when it starts, and sets a wrong one when it ends.
GuestMemory::GuestMemory(const Domain& domain) : domain_(domain) {
    const uint64_t id = domain.id();
    vmi_init_error_t error{};
    domain.allow_extra_pages(domain.journal().annex.size());
    const status_t status = vmi_init(&vmi_, VMI_XEN, &id, VMI_INIT_DOMAINID, nullptr, &error);
    domain.allow_extra_pages(domain.journal().annex.size());
    if (status != VMI_SUCCESS) {
        domain.restore_memory_limit();
        throw Error("guest {}: LibVMI failed with error {}; check that libxenstore.so is installed",
                    domain.name(), int(error));
    }
}

GuestMemory::~GuestMemory() {
    cache_.clear();
    if (domain_.exists()) { // Otherwise LibVMI would print an error about that limit.
        domain_.allow_extra_pages(domain_.journal().annex.size());
        vmi_destroy(vmi_);
    }
    domain_.restore_memory_limit();
}

Page* GuestMemory::find(Gfn frame) {
    if (const auto known = cache_.find(frame); known != cache_.end()) {
        return known->second.get();
    }
    // Our own frames lie outside RAM. No pointer of the guest's may lead us into them.
    if (std::ranges::none_of(domain_.ram(), [&](Frames ram) { return ram.contains(frame); })) {
        return nullptr;
    }
    Mapping mapping = map({frame, frame + 1});
    return mapping ? cache_.emplace(frame, std::move(mapping)).first->second.get() : nullptr;
}

Mapping GuestMemory::map(Frames frames) {
    std::vector<void*> pages(frames.size());
    if (vmi_mmap_guest_pa(vmi_, address_of(frames.begin).value, pages.size(),
                          PROT_READ | PROT_WRITE, pages.data()) != VMI_SUCCESS) {
        return nullptr;
    }
    return {static_cast<Page*>(pages[0]), Unmap{pages.size()}};
}

void GuestMemory::trim() {
    if (cache_.size() > cache_limit) {
        cache_.clear();
    }
}

} // namespace vesper
