#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "xen/machine.hpp"

struct xc_interface_core;

namespace vesper {

// A running guest. Opening one changes nothing in it.
class Domain {
public:
    // Finds the guest by name or UUID.
    explicit Domain(const std::string& name);
    // Throws unless Xen will let us protect it.
    void require_altp2m() const;

    const std::string& name() const { return name_; }
    const std::string& uuid() const { return uuid_; }
    unsigned vcpu_limit() const { return vcpu_limit_; }
    bool running() const;

    // Where RAM can be. These ranges may have holes.
    const std::vector<Frames>& ram() const { return ram_; }
    uint64_t memory_limit_kib() const { return memory_limit_kib_; }
    void set_memory_limit(uint64_t kib) const;

    // The vCPUs that are online.
    std::vector<CpuState> cpus() const;

    // How long each vCPU has run, or nothing for one that is asleep or offline.
    std::vector<std::optional<uint64_t>> run_times() const;

    class Pause {
    public:
        explicit Pause(const Domain& domain);
        ~Pause();
        Pause(const Pause&) = delete;
        Pause& operator=(const Pause&) = delete;

    private:
        const Domain& domain_;
    };

    // For the rest of this folder.
    xc_interface_core* xc() const { return xc_.get(); }
    uint32_t id() const { return id_; }
    void check(int result, std::string_view doing) const;
    // For undoing a change, which must go on past a failure.
    void warn(int result, std::string_view doing) const noexcept;

private:
    std::unique_ptr<xc_interface_core, int (*)(xc_interface_core*)> xc_;
    uint32_t id_ = 0;
    std::string name_;
    std::string uuid_;
    unsigned vcpu_limit_ = 0;
    uint64_t memory_limit_kib_ = 0;
    std::vector<Frames> ram_;
};

} // namespace vesper
