// vesper exception suggest
#include <map>
#include <set>

#include <fmt/format.h>

#include "cli/client.hpp"
#include "cli/terminal.hpp"
#include "policy/judge.hpp"

namespace vesper {
namespace {

// Further from an export than this, a write is probably to some other function.
constexpr uint64_t export_reach = 2 * hook_size;

std::string in_quotes(const std::string& text) {
    std::string result;
    for (const char letter : printable(text)) {
        result += letter == '\'' ? "''" : std::string(1, letter);
    }
    return '\'' + result + '\'';
}

std::string pattern_for(const std::string& path) {
    return in_quotes(PathPattern::literal(path));
}

bool is_path(const std::string& text) {
    return !SplitPath(text).names.empty();
}

// The lines that alerts must have in common to share an exception.
std::string common_lines(const std::string& app, const Operation& operation) {
    const Protection& protection = protection_against(operation.kind);
    std::string yaml =
        fmt::format("  - app: {}\n    protection: {}\n", in_quotes(app), protection.name());
    if (is_path(operation.writer().module)) {
        yaml +=
            fmt::format("    source:\n      module: {}\n", pattern_for(operation.writer().module));
    } else if (protection.descriptor().operations.size() > 1) {
        // A hook is met again, as a replaced page, if vesperd restarts.
        yaml += fmt::format("    acts: [{}{}]\n", name_of(operation.kind),
                            operation.kind == Operation::Kind::write ? ", replace_page" : "");
        if (operation.source && is_path(operation.source->executable)) {
            yaml += fmt::format("    source:\n      process: {}\n{}",
                                pattern_for(operation.source->executable),
                                operation.by_parent ? "      parent: true\n" : "");
        }
    }
    if (!operation.spills && row_of(operation.kind).has_target) {
        yaml += "    target:\n";
        if (is_path(operation.target.module)) {
            yaml += fmt::format("      module: {}\n", pattern_for(operation.target.module));
        }
        yaml += fmt::format("      memory: {}\n",
                            operation.memory == Memory::any ? "data" : name_of(operation.memory));
    }
    return yaml;
}

// A loader that relocates code, or a program that keeps data among its code, writes all over a
// module. The places differ from one version or run to the next, so a list of them would not last.
bool is_scattered(const Operation& operation) {
    constexpr uint64_t widest_patch = 256;
    return operation.count != 0 && operation.size > widest_patch &&
           !operation.target.module.empty();
}

bool is_unbounded(const Operation& operation) {
    return is_scattered(operation) || operation.size == 0 || operation.spills ||
           !row_of(operation.kind).has_target;
}

// One `max_bytes` serves all the places of an exception, so a long write shares with no short one.
using Sort = std::pair<std::string, uint64_t>;
Sort sort_of(const std::string& app, const Operation& operation) {
    return {common_lines(app, operation),
            is_unbounded(operation) ? 0 : std::max(operation.size, hook_size)};
}

class Locations {
public:
    void add(const Operation& operation) {
        const Location& target = operation.target;
        unbounded_ = is_unbounded(operation);
        const uint64_t end = target.symbol_offset + operation.size;
        const bool code = operation.memory == Memory::module_code;
        uint64_t bytes = operation.size;
        if (!target.symbols.empty() && end <= (code ? export_reach : target.wide ? 8 : 4)) {
            lists_[code ? "exports" : "imports"].insert(pattern_for(target.symbols[0]));
            bytes = end;
        } else if (is_path(target.module)) {
            lists_["offsets"].insert(fmt::format("{:#x}", target.offset));
        }
        // A hook takes several stores, of which only the first makes an alert.
        max_bytes_ = std::max({max_bytes_, bytes, code ? hook_size : 0});
    }

    std::string lines() const {
        // A policy has room for a thousand in one list.
        const auto is_too_long = [](const auto& list) { return list.second.size() > 1000; };
        if (unbounded_ || std::ranges::any_of(lists_, is_too_long)) {
            return {};
        }
        std::string yaml;
        for (const auto& [key, items] : lists_) {
            yaml += fmt::format("      {}: [{}]\n", key, fmt::join(items, ", "));
        }
        return yaml + fmt::format("      max_bytes: {}\n", max_bytes_);
    }

private:
    std::map<std::string, std::set<std::string>> lists_;
    uint64_t max_bytes_ = 0;
    bool unbounded_ = false;
};

std::string caution_for(const Operation& operation) {
    for (const std::string& path : {operation.writer().module, operation.target.module,
                                    operation.source ? operation.source->executable : ""}) {
        if (printable(path) != path || path.find("\ufffd") != std::string::npos) {
            return "A name here is not plain text, so it has a wildcard, which matches others too.";
        }
    }
    if (operation.kind == Operation::Kind::execute) {
        return "This lets any code run from that kind of memory, an exploit's too.";
    }
    if (operation.kind == Operation::Kind::write &&
        operation.instruction.address < user_range.end && operation.instruction.address &&
        operation.writer().module.empty()) {
        return "The code that wrote this is in no module, as an attacker's would be.";
    }
    if (is_scattered(operation)) {
        return "The writes are all over that module, so this allows any part of it.";
    }
    if (is_unbounded(operation)) {
        return !row_of(operation.kind).has_target
                   ? "This lets that program run any code in the app."
                   : "The extent of this write is not known, so nothing here bounds it.";
    }
    return operation.source ? ""
                            : "Nothing is known of who did this, so it lets anyone do the same.";
}

// An alert may not hold enough, as when a path was too long for it.
void check(const std::string& yaml, const Alert& alert, const std::string& id) {
    const std::string app =
        fmt::format("version: 1\napps: [{{name: {}, path: /a}}]\n", in_quotes(alert.app));
    try {
        const Policy policy = parse_policy(app + yaml, "it").for_guest("", "");
        for (const Operation& operation : with_consequences(alert.operation)) {
            if (judge(policy.apps.at(0), operation).action != Action::allow) {
                throw Error("it would not match");
            }
        }
    } catch (const Error& error) {
        throw Error("alert {} tells too little for a narrow exception ({})", id, error.what());
    }
}

} // namespace

void suggest_exception(const SuggestOptions& options) {
    std::vector<std::pair<Alert, std::string>> alerts;
    std::map<Sort, std::pair<Locations, std::string>> drafts; // With their cautions.
    const auto add = [&](const Alert& alert) {
        for (const Operation& operation : with_consequences(alert.operation)) {
            auto& [places, caution] = drafts[sort_of(alert.app, operation)];
            places.add(operation);
            caution = caution.empty() ? caution_for(operation) : caution;
        }
    };
    for (const std::string& id : options.ids) {
        const Record record = find_alert(options, id).first;
        if (!record.alert) {
            throw Error("alert {} is of no rule, so no exception applies: {}", id, record.message);
        }
        alerts.emplace_back(*record.alert, record.id);
        add(*record.alert);
    }
    size_t count = alerts.size();
    if (options.similar) {
        count = 0;
        std::set<std::string> kinds;
        for (const auto& [sort, draft] : drafts) {
            kinds.insert(sort.first);
        }
        read_alerts(options, [&](const Record& record, const std::string& /*line*/) {
            const auto& alert = record.alert;
            // A summary continues the alerts that came before it, however far it reaches.
            if (alert && (alert->operation.count != 0
                              ? kinds.contains(common_lines(alert->app, alert->operation))
                              : drafts.contains(sort_of(alert->app, alert->operation)))) {
                add(*alert);
                count++;
            }
        });
    }

    const std::string reason =
        options.reason.empty() ? "Alert " + alerts[0].second : options.reason;
    const std::string last_day =
        timestamp_of(std::chrono::system_clock::now() + std::chrono::days(options.days))
            .substr(0, 10);
    std::string yaml = "\nexceptions:\n"; // The file that it is added to may not end its last line.
    for (const auto& [sort, draft] : drafts) {
        if (sort.second != 0 && drafts.contains({sort.first, 0})) {
            continue; // That one has no bounds, and so takes this in.
        }
        yaml += draft.second.empty() ? "" : fmt::format("  # {}\n", draft.second);
        yaml += fmt::format("{}{}    reason: {}\n    expires: {}\n", sort.first,
                            draft.first.lines(), in_quotes(reason), last_day);
    }
    for (const auto& [alert, id] : alerts) {
        check(yaml, alert, id);
    }
    options.json ? print_json({{"alerts", count}, {"yaml", yaml}}) : fmt::print("{}", yaml);
}

} // namespace vesper
