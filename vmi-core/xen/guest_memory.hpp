#pragma once

#include <memory>
#include <unordered_map>

#include "xen/domain.hpp"

struct vmi_instance;

namespace vesper {

struct Unmap {
    size_t pages = 1;
    void operator()(Page* first) const;
};
using Mapping = std::unique_ptr<Page, Unmap>;

// A guest's RAM, mapped frame by frame through LibVMI. Mappings ignore every view's rights.
class GuestMemory final : public PhysicalMemory {
public:
    explicit GuestMemory(const Domain& domain);
    ~GuestMemory() override;

    Page* find(Gfn frame) override;
    bool is_ram(Gfn frame) override;
    // Null unless every frame is populated.
    Mapping map(Frames frames);
    void trim() override;
    // A mapping keeps to the host's page, even once the guest has given that up for another.
    void forget(Gfn frame);
    void forget_all();

private:
    Page* find_slowly(Gfn frame);

    const Domain& domain_;
    vmi_instance* vmi_ = nullptr;
    std::unordered_map<Gfn, Mapping> cache_;
    // Some of those, by the low bits of their frames. A walk of the kernel's tables needs four.
    std::array<std::pair<Gfn, Page*>, 4096> recent_{};
};

} // namespace vesper
