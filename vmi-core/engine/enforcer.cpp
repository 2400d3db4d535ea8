#include "engine/enforcer.hpp"

#include <utility>

#include "base/error.hpp"

namespace vesper {

Action Enforcer::decide(const App& app, const ProcessInfo& process, const Operation& operation) {
    const Decision verdict = judge(app, operation);
    if (verdict.exception != nullptr) {
        hits_[verdict.exception->id]++;
    } else if (verdict.action != Action::allow) {
        alerts_.raise(guest_, {verdict, app.name, process, operation});
    }
    return verdict.action;
}

Action Enforcer::decide(const Rule& rule, const Operation& operation) {
    const Action action = std::min(rule.protection->judge(rule, operation), Action::block);
    if (action != Action::allow) {
        alerts_.raise(guest_, {.verdict = {rule.protection, action}, .operation = operation});
    }
    return action;
}

Action Enforcer::enforce(const App& app, const ProcessInfo& process, const Operation& operation) {
    const Action action = decide(app, process, operation);
    if (action == Action::kill && std::ranges::find(pending_kills_, process.space,
                                                    &ProcessInfo::space) == pending_kills_.end()) {
        pending_kills_.push_back(process);
    }
    return action;
}

void Enforcer::finish(Event* event) {
    for (const ProcessInfo& process : std::exchange(pending_kills_, {})) {
        try {
            os_.kill(event, process.space);
        } catch (const GuestFault& fault) {
            report_degraded(Cause::guest_fault,
                            fmt::format("{} (pid {}) could not be killed: {}", process.executable,
                                        process.pid, fault.what()));
        }
    }
}

} // namespace vesper
