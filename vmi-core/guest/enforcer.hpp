#pragma once

#include <utility>

#include "os/system.hpp"
#include "policy/policy.hpp"
#include "report/alerts.hpp"
#include "report/status.hpp"

namespace vesper {

// Turns acts into verdicts and alerts.
class Enforcer {
public:
    Enforcer(System& system, AlertLog& alerts, GuestName guest)
        : system_(system), alerts_(alerts), guest_(std::move(guest)) {}

    // The caller carries the action out.
    Action decide(const App& app, const ProcessInfo& process, const Act& act);
    // The same, except that a kill is carried out by finish().
    Action enforce(const App& app, const ProcessInfo& process, const Act& act);
    // `event` is the one being answered, if there is one.
    void finish(Event* event);

    void gap(Cause cause, std::string_view reason) { alerts_.raise_gap(guest_, cause, reason); }
    // Sums up the audited acts that have had no alert of their own.
    void write_summaries() { alerts_.write_summaries(guest_); }
    void rename(std::string name) { guest_.name = std::move(name); }
    // Since this was last called.
    Hits take_hits() { return std::exchange(hits_, {}); }

private:
    System& system_;
    AlertLog& alerts_;
    GuestName guest_;
    std::vector<ProcessInfo> doomed_;
    Hits hits_;
};

} // namespace vesper
