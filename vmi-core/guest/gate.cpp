// Opening and closing the way into the agent.
#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "guest/session.hpp"
#include "vesper/hello.h"

namespace vesper {

// Protection is the same without the agent, so a guest that cannot have one is only told so.
bool Session::open_gate(Va offered) {
    std::string cause = "the host's CPU has no #VE, or RDTSCP does not tell the guest's CPUs apart";
    try {
        const GateSite site = system_->gate_site(offered);
        if (site.lent_frame && rights_.allowed(*site.lent_frame) != Access::rwx) {
            throw GuestFault("the page that its driver offers is in use");
        }
        door_ = system_->open_door(site, agent_->place(site), hooks_);
        if (agent_->arm()) {
            return true;
        }
    } catch (const GuestFault& fault) {
        cause = fault.what();
    }
    spdlog::warn("guest {}: no agent, so protection is slower: {}", domain_.name(), cause);
    close_gate();
    return false;
}

void Session::close_gate() {
    agent_->disarm();
    door_.reset();
    agent_->unplace();
}

// See vesper/hello.h. Only the driver that has the gate may take it away.
void Session::on_driver_call(Event& event) {
    auto& gpr = event.registers.gpr;
    const Va page{gpr[r10]};
    const bool has_gate = door_ && agent_->site().page == page;
    bool done = false;
    if (gpr[r9] == VESPER_CALL_HELLO && (door_ || hellos_left_ == 0)) {
        done = has_gate && agent_->armed();
    } else if (gpr[r9] == VESPER_CALL_HELLO && agent_ && system_->needs_driver()) {
        const Domain::Pause pause(domain_);
        hellos_left_--;
        done = open_gate(page);
        if (done) {
            spdlog::info("guest {}: its driver is there, so the agent is on", domain_.name());
        }
    } else if (has_gate && system_->needs_driver()) {
        const Domain::Pause pause(domain_);
        done = gpr[r9] == VESPER_CALL_DISARM || gpr[r9] == VESPER_CALL_GOODBYE;
        if (gpr[r9] == VESPER_CALL_DISARM) {
            agent_->disarm();
        } else if (done) {
            close_gate();
        }
    }
    gpr[r8] = done ? VESPER_CALL_DONE : VESPER_CALL_REFUSED;
}

} // namespace vesper
