#include "guest/enforcer.hpp"

#include <utility>

#include "base/error.hpp"
#include "protect/judge.hpp"

namespace vesper {

Action Enforcer::decide(const App& app, const ProcessInfo& process, const Act& act) {
    const Ruling verdict = judge(app, act);
    if (verdict.exemption != nullptr) {
        hits_[verdict.exemption->id]++;
    } else if (verdict.action != Action::allow) {
        alerts_.raise(guest_, {verdict, app.name, process, act});
    }
    return verdict.action;
}

Action Enforcer::enforce(const App& app, const ProcessInfo& process, const Act& act) {
    const Action action = decide(app, process, act);
    if (action == Action::kill &&
        std::ranges::find(doomed_, process.space, &ProcessInfo::space) == doomed_.end()) {
        doomed_.push_back(process);
    }
    return action;
}

void Enforcer::finish(Event* event) {
    for (const ProcessInfo& process : std::exchange(doomed_, {})) {
        try {
            system_.kill(event, process.space);
        } catch (const GuestFault& fault) {
            gap(Cause::guest_fault, fmt::format("{} (pid {}) could not be killed: {}",
                                                process.executable, process.pid, fault.what()));
        }
    }
}

} // namespace vesper
