#include "guest/enforcer.hpp"

#include <utility>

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
    if (action == Action::kill && std::ranges::find(doomed_, process.space) == doomed_.end()) {
        doomed_.push_back(process.space);
    }
    return action;
}

void Enforcer::finish(Event* event) {
    for (const SpaceId space : std::exchange(doomed_, {})) {
        system_.kill(event, space);
    }
}

} // namespace vesper
