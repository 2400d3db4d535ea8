#include "trap/stepper.hpp"

#include <utility>

namespace vesper {

void Stepper::step(Event& event, Gfn frame, Access access, std::function<void()> after) {
    if (!available(event)) {
        return;
    }
    scratch_.grant(frame, access);
    if (!active()) {
        vcpu_ = event.vcpu;
        event.reply.view = scratch_.view();
        event.reply.toggle_stepping = true;
    }
    extended_ = true;
    if (after) {
        afterwards_.push_back(std::move(after));
    }
}

void Stepper::settle(Event& event) {
    if (!stepping(event) || std::exchange(extended_, false)) {
        return;
    }
    vcpu_.reset();
    event.reply.view = guest_view_;
    event.reply.toggle_stepping = true;
    scratch_.revoke_all();
    for (const auto& after : std::exchange(afterwards_, {})) {
        after();
    }
}

} // namespace vesper
