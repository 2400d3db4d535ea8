// The self-check: what to compare, and what the policy excuses.
#include <thread>

#include "base/error.hpp"
#include "guest/self_check.hpp"
#include "guest/session.hpp"
#include "xen/survey.hpp"

namespace vesper {
namespace {

constexpr int step_patience = 1000;
// Xen lists a frame here, but the CPU lets no access reach it.
constexpr Gfn local_apic{0xfee00};

std::optional<Region> region_at(const System& system, const Process& process, Va page) {
    const auto found = system.regions(process.info().space, page_range(page));
    return found.empty() ? std::nullopt : std::optional(found.front());
}

bool is_private(const System& system, const Region& region, Gfn frame) {
    return region.backing == Region::Backing::anonymous ||
           system.ownership(frame) != System::Ownership::not_private;
}

// Only an exception's verdict leaves a record. Of the rest, this asks whether there could have been
// one.
bool may_run(const System& system, const Process& process, Va page, Gfn frame) {
    const App& app = process.app();
    if (app.action(Protection::exploit) < Action::block || process.is_excepted(page, frame)) {
        return true;
    }
    const auto region = region_at(system, process, page);
    if (!region) {
        return app.jit; // It is being unmapped.
    }
    if (region->for_tracing) {
        return true;
    }
    if (!is_private(system, *region, frame)) {
        return region->file.laid_out && region->offset_of(page) >= region->file.size;
    }
    return process.marks().at(page) ? app.action(Protection::hooks) == Action::allow : app.jit;
}

bool needs_guard(const System& system, const Process& process, Va page, Gfn frame) {
    const auto span = process.marks().at(page);
    const auto region = region_at(system, process, page);
    return process.app().action(Protection::hooks) != Action::allow && span && region &&
           span->is_mapped_by(*region) && is_private(system, *region, frame);
}

void check_process(SelfCheck& check, const System& system, const Process& process) {
    check.check_process({
        .name = fmt::format("pid {}", process.info().pid),
        .roots = system.roots(process.info().space),
        .space = process.space(),
        .denied = process.denied(),
        .copies = process.copies(),
        .may_run = [&](Va page, Gfn frame) { return may_run(system, process, page, frame); },
        .needs_guard = [&](Va page,
                           Gfn frame) { return needs_guard(system, process, page, frame); },
    });
}

} // namespace

std::vector<std::string> Session::verify() {
    std::optional<Domain::Pause> pause(domain_);
    serve_waiting();
    // The mirror catches up with a stepped write only when the step ends.
    for (int tries = 0; stepper_.active() && tries < step_patience; tries++) {
        pause.reset();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        pause.emplace(domain_);
        serve_waiting();
    }

    SelfCheck check(memory_, [this](Gfn frame) {
        return hooks_.shadows(frame)      ? Access::rw
               : modules_.owner_of(frame) ? Access::w
                                          : Access::none;
    });
    for (const auto& [space, process] : processes_.all()) {
        domain_.progress();
        try {
            check_process(check, *system_, *process);
        } catch (const GuestFault& fault) {
            return {fmt::format("pid {} cannot be checked: {}", process->info().pid, fault.what())};
        }
    }
    const auto each_frame = [&](uint16_t view, const auto& look) {
        for (const Frames ram : domain_.ram()) {
            Gfn frame = ram.begin;
            for (const std::optional<Access> actual : survey(domain_, view, ram)) {
                // What Xen has reset to read-only is mended when the guest next uses it.
                if (actual && !(view == VESPER_GUEST_VIEW && actual == Access::r &&
                                altp2m_.is_reset(frame))) {
                    look(frame, *actual);
                }
                frame += 1;
            }
        }
    };
    each_frame(VESPER_GUEST_VIEW,
               [&](Gfn frame, Access actual) { check.check_guest_frame(frame, actual); });
    if (agent_) {
        each_frame(VESPER_AGENT_VIEW, [&](Gfn frame, Access actual) {
            if (frame != agent_->site().lent_frame && frame != local_apic &&
                !dirty_logs_.owns(frame)) {
                check.check_agent_frame(frame, actual);
            }
        });
    }
    return check.findings();
}

} // namespace vesper
