#pragma once

#include <list>

#include "xen/domain.hpp"

namespace vesper {

// A guest's alternate views. All of them end, and the guest has its rights back, when this does.
class Altp2m {
public:
    // The guest must be paused. It resumes in guest_view(), which starts with every right.
    explicit Altp2m(const Domain& domain);
    ~Altp2m();
    Altp2m(const Altp2m&) = delete;
    Altp2m& operator=(const Altp2m&) = delete;

    View& guest_view() { return *views_.front(); }

    enum class Reach { by_vmfunc, hidden };
    // A view in which all of RAM is read-only.
    View& create_read_only(Reach reach);

    // Returns false if the CPU has no #VE.
    bool enable_ve(unsigned vcpu, Gfn information);
    void disable_ve(unsigned vcpu) noexcept;

private:
    View& create();
    void turn_off() noexcept;

    const Domain& domain_;
    uint64_t pool_bytes_ = 0;
    std::list<std::unique_ptr<View>> views_;
};

} // namespace vesper
