#pragma once

#include "os/guest_os.hpp"
#include "os/windows/probes.hpp"
#include "trap/faults.hpp"

namespace vesper::nt {

class Windows final : public GuestOs {
public:
    explicit Windows(Kernel kernel) : kernel_(std::move(kernel)) {}

    void install(Breakpoints& breakpoints, OsEvents& events) override;
    void watch_pinning(bool watch) override { probes_.value().watch_pinning(watch); }
    void verify_breakpoints() const override { probes_.value().verify(); }
    bool stop() override { return probes_.value().stop(); }

    std::vector<ProcessInfo> processes() const override;
    ProcessInfo describe(SpaceId space) const override;
    ProcessInfo current(const Event& event) const override;
    SpaceId current_space(const Event& event) const override;
    // Windows records the path that each process's file really has, and runs no script as a
    // program.
    bool recall_start(ProcessInfo& /*process*/) const override { return true; }
    std::vector<std::string> first_arguments(SpaceId /*space*/) const override { return {}; }
    std::optional<PathLookup> look_up(const std::string& /*path*/) const override { return {}; }
    bool names_open_file(std::string_view /*path*/) const override { return false; }
    bool is_packaged(std::string_view /*path*/) const override { return false; }
    bool needs_newer_profile() const override { return false; }
    std::vector<Gfn> roots(SpaceId space) const override { return roots_of(kernel_, space); }
    Gfn kernel_root() const override { return kernel_.memory.root(); }
    // A page's protection is not its region's, and many calls set it.
    bool announces_code(SpaceId /*space*/) const override { return false; }
    bool is_stack(const Event& event, SpaceId space, Va address) const override;
    bool is_loading(const Event& event, SpaceId space, const File& file, Va base, Va address,
                    std::string_view writer) const override;
    bool is_os_code(const Region& region, Va address, Gfn frame) const override;
    bool is_c_library(std::string_view path) const override;
    // Given a page fault, Windows would look at the entry, find nothing wrong, and try again.
    Exception refusal_at(Va /*address*/) const override { return general_protection; }
    void kill(Event* event, SpaceId space) override { probes_.value().kill(event, space); }

    std::vector<Region> regions(SpaceId space, Range range) const override;
    std::vector<std::string> paths_of(const Region& region) const override;
    std::vector<FilePage> resident(const File& file, Interval<uint64_t> pages) const override;
    std::optional<Gfn> frame_of_page(const File& file, uint64_t index) const override;
    Ownership ownership(Gfn frame) const override;

    bool needs_driver() const override { return true; }
    GateSite gate_site(Va offered) const override;
    std::unique_ptr<VeVector> install_ve_vector(const GateSite& site, const GateCode& gate,
                                                Breakpoints& breakpoints) override;

private:
    Kernel kernel_;
    Paths paths_{kernel_};
    std::optional<Probes> probes_;
};

} // namespace vesper::nt
