// Opening and closing the way into the agent.
#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "guest/session.hpp"
#include "vesper/hello.h"
#include "vesper/track.h"

namespace vesper {

namespace {

constexpr auto cpus_unfit =
    "the host's CPU has no #VE, or RDTSCP does not tell the guest's CPUs apart";

} // namespace

// Protection is the same without the agent, so a guest that cannot have one is only told so.
bool Session::open_gate(Va offered) {
    std::string cause;
    gate_tried_ = true;
    try {
        const GateSite site = system_->gate_site(offered);
        if (site.lent_frame && rights_.allowed(*site.lent_frame) != Access::rwx) {
            throw GuestFault("the page that its driver offers is in use");
        }
        const GateCode code = agent_->place(site);
        door_ = system_->open_door(site, code, hooks_);
        door_watch_.opened(site, code.frame);
        cause = door_watch_.damage({});
        if (cause.empty() && agent_->arm()) {
            return true;
        }
    } catch (const Error& error) { // The guest can make Xen refuse, by dropping our frames.
        cause = error.what();
    }
    close_gate();
    if (cause.empty()) {
        spdlog::warn("guest {}: no agent, so protection is slower: {}", domain_.name(), cpus_unfit);
    } else if (system_->needs_driver()) {
        enforcer_.gap(Cause::kernel, fmt::format("its driver's offer was refused: {}", cause));
    } else {
        spdlog::warn("guest {}: no agent, so protection is slower: {}", domain_.name(), cause);
    }
    return false;
}

void Session::close_gate() {
    agent_->disarm();
    door_.reset();
    agent_->unplace();
    leaving_gate_.reset();
}

// A vCPU may be in the gate, so that stays for now. A driver's page is given back later, and its
// next offer is judged afresh.
void Session::give_up_agent(std::string_view cause) {
    const Domain::Pause pause(domain_);
    agent_->disarm();
    hooks_.avoid_gate();
    if (system_->needs_driver()) {
        leaving_gate_.emplace();
    }
    enforcer_.gap(Cause::kernel, fmt::format("{}; protection goes on without the agent", cause));
}

void Session::audit_gate() {
    hellos_left_ = std::min(hellos_left_ + 1, hello_burst);
    if (leaving_gate_) {
        const Domain::Pause pause(domain_);
        if (leaving_gate_->done(domain_.journal().gate, domain_.cpus(), /*patient=*/true)) {
            close_gate();
        }
    }
    if (!agent_ || !agent_->armed()) {
        return;
    }
    const std::vector<CpuState> cpus = domain_.cpus();
    if (!agent_->intact()) {
        give_up_agent("the agent's code has been overwritten");
    } else if (const std::string_view damage = door_watch_.damage(cpus); !damage.empty()) {
        give_up_agent(damage);
    } else if (agent_->enrolment_is_stale(cpus)) {
        try {
            const Domain::Pause pause(domain_);
            if (!agent_->enrol(domain_.cpus())) {
                give_up_agent(cpus_unfit);
            }
        } catch (const Error& error) {
            give_up_agent(error.what());
        }
    }
}

// A driver's page may be read, as PatchGuard does, but not by the gate's own instructions: those
// read it only in the agent's view.
bool Session::reaches_for_gate(const Event& event) const {
    return agent_ && agent_->armed() && agent_->site().lent_frame == event.frame() &&
           (includes(event.attempted, Access::w) ||
            page_of(event.registers.rip) == agent_->site().page);
}

bool Session::on_hello(Va page) {
    if (hellos_left_ == 0) {
        enforcer_.gap(Cause::kernel,
                      "the guest's kernel offers a page more often than a driver would");
        return false;
    }
    const Domain::Pause pause(domain_);
    hellos_left_--;
    const bool opened = open_gate(page);
    if (opened) {
        spdlog::info("guest {}: its driver is there, so the agent is on", domain_.name());
    }
    return opened;
}

// See vesper/hello.h. Only the driver that has the gate may take it away.
void Session::on_driver_call(Event& event) {
    auto& gpr = event.registers.gpr;
    const Va page{gpr[r10]};
    const uint64_t call = gpr[r9];
    if (call == VESPER_CALL_TRACK || call == VESPER_CALL_UNTRACK) {
        gpr[r8] = on_track_call(call, gpr[r10], frame_of(Gpa{gpr[r11]}));
        return;
    }
    bool done = false;
    if (!system_->needs_driver() || (door_ && agent_->site().page != page) ||
        call < VESPER_CALL_HELLO || call > VESPER_CALL_GOODBYE) {
        enforcer_.gap(Cause::kernel,
                      "the guest's kernel forged a call of the driver's, and was refused");
    } else if (call == VESPER_CALL_HELLO) {
        done = door_ ? agent_->armed() : agent_ && !stopping_ && on_hello(page);
    } else if (door_) {
        const Domain::Pause pause(domain_);
        done = true;
        if (call == VESPER_CALL_DISARM) {
            agent_->disarm();
        } else {
            close_gate();
            gate_tried_ = false;
        }
    }
    gpr[r8] = done ? VESPER_CALL_DONE : VESPER_CALL_REFUSED;
}

} // namespace vesper
