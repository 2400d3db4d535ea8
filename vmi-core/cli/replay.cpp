// vesper policy test
#include <map>

#include <fmt/format.h>

#include "cli/client.hpp"
#include "cli/terminal.hpp"
#include "policy/judge.hpp"

namespace vesper {
namespace {

struct Outcome {
    std::string now = "unprotected";
    std::string by; // The exception that allows it, or else the app.
    std::string exception;
    bool newly_stopped = false;
};

Outcome replay(const Policy& policy, const Alert& alert) {
    const App* app = policy.app_for(alert.process);
    if (app == nullptr) {
        return {};
    }
    std::optional<Decision> harshest;
    for (const Operation& operation : with_consequences(alert.operation)) {
        if (const Decision decision = judge(*app, operation);
            !harshest || decision.action > harshest->action) {
            harshest = decision;
        }
    }
    const Decision& decision = harshest.value();
    return {std::string(outcome_names.at(size_t(decision.action))),
            decision.exception != nullptr ? decision.exception->origin : app->origin,
            decision.exception != nullptr ? decision.exception->id : "",
            decision.action >= Action::block && alert.verdict.action < Action::block};
}

} // namespace

Finding test_policy(const ReplayOptions& options) {
    const Policy policy = load_policy(options.policy);
    std::map<std::pair<std::string, std::string>, Policy> by_guest;
    // Alerts of one kind make one row: the count, and the first of them.
    std::map<std::vector<std::string>, std::pair<size_t, Record>> kinds;
    std::map<std::string, size_t> totals;
    Json results = Json::array();
    size_t newly_stopped = 0;
    uint64_t unrecorded = 0;
    std::map<std::string, uint64_t> dropped; // By guest.
    read_alerts(options, [&](const Record& record, const std::string& /*line*/) {
        if (!record.alert) {
            unrecorded += record.unrecorded;
            if (record.action == "dropped") { // Each gives the total so far.
                dropped[record.guest.uuid] = record.count;
            }
            return;
        }
        const auto& [name, uuid] = std::tie(record.guest.name, record.guest.uuid);
        const auto [own, is_new] = by_guest.try_emplace({name, uuid});
        if (is_new) {
            own->second = policy.for_guest(name, uuid);
        }
        const Operation& operation = record.alert->operation;
        const Outcome outcome = replay(own->second, *record.alert);
        totals[outcome.now]++;
        newly_stopped += outcome.newly_stopped ? 1 : 0;
        kinds
            .try_emplace({record.action, outcome.now, outcome.by, record.alert->app,
                          std::string(name_of(operation.kind)),
                          std::string(name_of(operation.memory)),
                          operation.source ? operation.source->executable : "",
                          operation.writer().module, operation.target.module},
                         0, record)
            .first->second.first++;
        if (options.json) {
            results.push_back({{"id", record.id},
                               {"was", record.action},
                               {"now", outcome.now},
                               {"by", outcome.by},
                               {"exception", outcome.exception}});
        }
    });

    for (const auto& [guest, count] : dropped) {
        unrecorded += count;
    }
    if (options.json) {
        print_json({{"alerts", results},
                    {"totals", totals},
                    {"newly_stopped", newly_stopped},
                    {"unrecorded", unrecorded}});
    } else if (kinds.empty()) {
        print_line("The policy is valid, and there are no alerts to try it on.");
    } else {
        Table rows = {{"ALERTS", "WAS", "NOW", "BY", "FIRST", "WHICH SAYS"}};
        for (const auto& [kind, seen] : kinds) {
            rows.push_back({std::to_string(seen.first), kind[0], kind[1], kind[2], seen.second.id,
                            seen.second.message});
        }
        print_table(rows);
        std::vector<std::string> parts;
        parts.reserve(totals.size());
        for (const auto& [outcome, count] : totals) {
            parts.push_back(fmt::format("{} {}", count, outcome));
        }
        fmt::print("\nNow: {}. Of those that were only audited, {} would be stopped.\n",
                   fmt::join(parts, ", "), newly_stopped);
        if (totals.contains("audited")) {
            print_line(
                "Those that are still audited would be stopped if their apps were enforced.");
        }
    }
    if (unrecorded != 0 && !options.json) {
        print_line(
            "{} more operations left no alert, because of a flood or a failed output, and may be "
            "stopped too. Audit again, into a new file, before you enforce.",
            unrecorded);
    }
    return newly_stopped == 0 && unrecorded == 0 ? Finding::good : Finding::bad;
}

} // namespace vesper
