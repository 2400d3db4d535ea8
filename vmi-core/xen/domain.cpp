#include "xen/domain.hpp"

#include <cerrno>
#include <cstring>

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "xen/libxc.hpp"

namespace vesper {
namespace {

constexpr Gfn four_gib{0x100000};
constexpr Gfn firmware_frames{0xfc000}; // Firmware tables and Xen's shared pages sit above this.
constexpr uint64_t efer_long_mode = 0x400;

std::string uuid_of(const xc_domaininfo_t& info) {
    const auto part = [&](int from, int to) {
        return fmt::format("{:02x}", fmt::join(info.handle + from, info.handle + to, ""));
    };
    return fmt::format("{}-{}-{}-{}-{}", part(0, 4), part(4, 6), part(6, 8), part(8, 10),
                       part(10, 16));
}

std::string name_of(xs_handle* store, uint32_t id) {
    const std::string key = fmt::format("/local/domain/{}/name", id);
    const std::unique_ptr<char, void (*)(void*)> name(
        static_cast<char*>(xs_read(store, XBT_NULL, key.c_str(), nullptr)), std::free);
    return name ? name.get() : "";
}

bool is_running(const xc_domaininfo_t& info) {
    return (info.flags & (XEN_DOMINF_dying | XEN_DOMINF_shutdown)) == 0;
}

} // namespace

Domain::Domain(const std::string& name)
    : xc_(xc_interface_open(nullptr, nullptr, 0), xc_interface_close) {
    const std::unique_ptr<xs_handle, void (*)(xs_handle*)> store(xs_open(0), xs_close);
    if (!xc_ || !store) {
        throw Error("cannot reach Xen; run this as root in dom0");
    }
    xc_domaininfo_t info{};
    do {
        if (xc_domain_getinfolist(xc(), id_ + 1, 1, &info) != 1) {
            throw Error("no running guest is called {:?}; `xl list` shows their names", name);
        }
        id_ = info.domain;
        name_ = name_of(store.get(), id_);
        uuid_ = uuid_of(info);
    } while (!is_running(info) || (name_ != name && uuid_ != name));

    if ((info.flags & XEN_DOMINF_hvm_guest) == 0 || (info.flags & XEN_DOMINF_hap) == 0) {
        throw Error("guest {}: it does not use EPT; set type=\"hvm\" or type=\"pvh\" in its config "
                    "and restart it",
                    name_);
    }

    vcpu_limit_ = info.max_vcpu_id + 1;
    memory_limit_kib_ = info.max_pages * (page_size / 1024);
    const Gfn low_end = std::min(Gfn{info.max_pages}, firmware_frames);
    ram_ = {{Gfn{0}, low_end}, {firmware_frames, four_gib}};
    // What does not fit under the PCI hole, which is 3 GiB at most, is moved above 4 GiB.
    constexpr uint64_t always_low = four_gib.value / 4;
    if (info.max_pages > always_low) {
        ram_.push_back({four_gib, four_gib + (info.max_pages - always_low)});
    }
}

void Domain::require_altp2m() const {
    bool active = false;
    if (xc_altp2m_get_domain_state(xc(), id_, &active) < 0 && errno == EOPNOTSUPP) {
        throw Error("guest {}: altp2m is off on this host; add `altp2m=1 ept=no-ad` to Xen's boot "
                    "options and reboot",
                    name_);
    }
    uint64_t mode = 0;
    check(xc_hvm_param_get(xc(), id_, HVM_PARAM_ALTP2M, &mode), "read its altp2m mode");
    if (mode != XEN_ALTP2M_external) {
        throw Error("guest {}: altp2m is {}; set altp2m=\"external\" in its config and restart it",
                    name_, mode == XEN_ALTP2M_disabled ? "off" : "open to the guest's kernel");
    }
    if (active) {
        throw Error("guest {}: another monitor is using its altp2m views; stop that monitor, or "
                    "restart the guest if it has died",
                    name_);
    }
}

bool Domain::running() const {
    xc_domaininfo_t info{};
    return xc_domain_getinfolist(xc(), id_, 1, &info) == 1 && info.domain == id_ &&
           is_running(info);
}

void Domain::set_memory_limit(uint64_t kib) const {
    warn(xc_domain_setmaxmem(xc(), id_, kib), "set its memory limit");
}

std::vector<CpuState> Domain::cpus() const {
    std::vector<CpuState> cpus;
    for (unsigned vcpu = 0; vcpu < vcpu_limit_; vcpu++) {
        hvm_hw_cpu cpu{};
        const int result =
            xc_domain_hvm_getcontext_partial(xc(), id_, HVM_SAVE_CODE(CPU), vcpu, &cpu, sizeof cpu);
        if (result < 0 && (errno == ENOENT || errno == ENODATA)) {
            continue;
        }
        check(result, "read its registers");
        cpus.push_back({.vcpu = vcpu,
                        .rip = Va{cpu.rip},
                        .rflags = cpu.rflags,
                        .cr3 = cpu.cr3,
                        .cr4 = cpu.cr4,
                        .long_mode = (cpu.msr_efer & efer_long_mode) != 0,
                        .idt = Va{cpu.idtr_base},
                        .gdt = Va{cpu.gdtr_base},
                        .syscall_entry = Va{cpu.msr_lstar},
                        .tsc_aux = cpu.msr_tsc_aux});
    }
    return cpus;
}

std::vector<std::optional<uint64_t>> Domain::run_times() const {
    std::vector<std::optional<uint64_t>> times;
    for (unsigned vcpu = 0; vcpu < vcpu_limit_; vcpu++) {
        xc_vcpuinfo_t info{};
        check(xc_vcpu_getinfo(xc(), id_, vcpu, &info), "read a vCPU's state");
        const bool awake = info.online != 0 && info.blocked == 0;
        times.push_back(awake ? std::optional<uint64_t>(info.cpu_time) : std::nullopt);
    }
    return times;
}

void Domain::check(int result, std::string_view doing) const {
    if (result < 0) {
        throw Error("guest {}: cannot {}: {}", name_, doing, std::strerror(errno));
    }
}

void Domain::warn(int result, std::string_view doing) const noexcept {
    const int cause = errno;
    if (result < 0 && running()) {
        spdlog::error("guest {}: cannot {}: {}", name_, doing, std::strerror(cause));
    }
}

Domain::Pause::Pause(const Domain& domain) : domain_(domain) {
    domain.check(xc_domain_pause(domain.xc(), domain.id()), "pause it");
}

Domain::Pause::~Pause() {
    domain_.warn(xc_domain_unpause(domain_.xc(), domain_.id()), "unpause it");
}

} // namespace vesper
