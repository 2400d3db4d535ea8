#include "guest/verify.hpp"

#include "base/error.hpp"
#include "xen/survey.hpp"

namespace vesper {
namespace {

// Xen lists a frame here, but the CPU lets no access reach it.
constexpr Gfn local_apic{0xfee00};

} // namespace

std::vector<std::string> verify_guest(const Domain& domain, Altp2m& altp2m, const Agent* agent,
                                      const Engine& engine) {
    SelfCheck check(engine.context.memory, [&](Gfn frame) {
        return engine.breakpoints.shadows(frame) ? Access::rw
               : engine.modules.owner_of(frame)  ? Access::w
                                                 : Access::none;
    });
    for (const auto& [space, process] : engine.processes.all()) {
        domain.progress();
        try {
            check.check_process(process->describe());
        } catch (const GuestFault& fault) {
            return {fmt::format("pid {} cannot be checked: {}", process->info().pid, fault.what())};
        }
    }
    const auto each_frame = [&](uint16_t view, const auto& look) {
        for (const Frames ram : domain.ram()) {
            Gfn frame = ram.begin;
            for (const std::optional<Access> actual : survey(domain, view, ram)) {
                // What Xen has reset to read-only is repaired when the guest next uses it.
                if (actual &&
                    !(view == VESPER_GUEST_VIEW && actual == Access::r && altp2m.is_reset(frame))) {
                    look(frame, *actual);
                }
                frame += 1;
            }
        }
    };
    each_frame(VESPER_GUEST_VIEW,
               [&](Gfn frame, Access actual) { check.check_guest_frame(frame, actual); });
    if (agent != nullptr) {
        each_frame(VESPER_AGENT_VIEW, [&](Gfn frame, Access actual) {
            if (frame != agent->site().lent_frame && frame != local_apic &&
                !engine.dirty_logs.owns(frame)) {
                check.check_agent_frame(frame, actual);
            }
        });
    }
    return check.findings();
}

} // namespace vesper
