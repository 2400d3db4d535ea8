#include <utility>

#include <fmt/format.h>

#include "report/alerts.hpp"
#include "report/secrets.hpp"

namespace vesper {
namespace {

constexpr size_t remembered_limit = 4096;
constexpr size_t summary_limit = 256; // Waiting at once.
constexpr std::hash<std::string_view> digest_of;

// Writes outside modules are told apart only by their size, since no exception can name their
// place.
Interval<uint64_t> extent_of(const Operation& operation) {
    const uint64_t start =
        operation.target.module.empty() || operation.size == 0 ? 0 : operation.target.address.value;
    return {start, start + std::max<uint64_t>(operation.size, 1)};
}

Interval<uint64_t> hull(Interval<uint64_t> a, Interval<uint64_t> b) {
    return a.empty() ? b : Interval<uint64_t>{std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

// The program that is started or the library that is loaded, if there is one.
std::string file_of(const Operation& operation) {
    return row_of(operation.kind).has_file ? fmt::format("{}\n{}\n{}", operation.target.module,
                                                         operation.sha256, operation.command_line)
                                           : "";
}

// What audited operations must share, if one exception is to allow them all.
size_t digest_of_kind(const Alert& alert) {
    const Operation& operation = alert.operation;
    return digest_of(fmt::format("{}\n{}\n{}\n{}\n{} {} {}\n{}", alert.process.executable,
                                 operation.source ? operation.source->executable : "",
                                 operation.writer().module, operation.target.module,
                                 name_of(operation.memory), operation.size == 0, operation.spills,
                                 file_of(operation)));
}

} // namespace

Alert AlertLog::completed(Alert alert, const Complete& complete) const {
    if (complete) {
        complete(alert);
    }
    for (std::string* line : {&alert.details.command_line, &alert.source_details.command_line,
                              &alert.operation.command_line}) {
        *line = command_lines_ == CommandLines::masked && !line->empty() ? mask_secrets(*line)
                : command_lines_ == CommandLines::full                   ? *line
                                                                         : "";
    }
    return alert;
}

void AlertLog::raise(const GuestName& guest, const Alert& alert, const Complete& complete) {
    const Operation& operation = alert.operation;
    const std::string_view protection = alert.verdict.protection->name();
    const Action action = alert.verdict.action;
    const bool audited = action == Action::audit;
    const uint32_t source = operation.source ? operation.source->pid : alert.process.pid;
    const Va address = operation.target.address;
    const Va place = operation.memory == Memory::import_table
                         ? address - address.value % sizeof address
                         : page_of(address);
    const size_t kind = audited ? digest_of_kind(alert)
                                : digest_of(alert.process.executable + '\n' +
                                            operation.writer().module + '\n' + file_of(operation));
    Key key{alert.process.pid,
            protection,
            address && operation.kind != Operation::Kind::system_call ? Operation::Kind{}
                                                                      : operation.kind,
            action,
            place,
            source,
            kind ^ digest_of(operation.target.symbols.empty() ? "" : operation.target.symbols[0])};
    end_window_if_due(guest);
    const auto [repeat, recent] = remember(key);
    if (!repeat && !floods(source, {alert.app, operation.kind, action})) {
        recent.written = true;
        recent.told = extent_of(operation);
        if (operation.memory == Memory::module_code && operation.size != 0) {
            recent.told.end = std::max(recent.told.end, recent.told.begin + hook_size);
        }
        write(to_ecs(guest, completed(alert, complete), std::chrono::system_clock::now()));
        return;
    }
    folded_++;
    if (!recent.written) {
        key = {alert.process.pid, protection, operation.kind, action, Va{}, source, kind};
    }
    budget_.unrecorded += audited && !summarise(key, alert, complete) ? 1 : 0;
}

bool AlertLog::summarise(const Key& key, const Alert& alert, const Complete& complete) {
    const Interval<uint64_t> extent = extent_of(alert.operation);
    if ((remember(key).second.told & extent) == extent) {
        return true;
    }
    if (!summaries_.contains(key)) {
        if (summaries_.size() == summary_limit || budget_.summaries == guest_limit) {
            return false;
        }
        budget_.summaries++;
        summaries_.emplace(key, completed(alert, complete));
    }
    Operation& operation = summaries_.at(key).operation;
    const Interval<uint64_t> all = hull(extent_of(operation), extent);
    const uint64_t count = operation.count + 1;
    if (extent.begin < extent_of(operation).begin) {
        operation = completed(alert, {}).operation;
    }
    operation.size = operation.size != 0 ? all.size() : 0;
    operation.count = count;
    return true;
}

void AlertLog::write_summaries(const GuestName& guest) {
    for (const auto& [key, alert] : std::exchange(summaries_, {})) {
        remember(key).second.told = extent_of(alert.operation);
        write(to_ecs(guest, alert, std::chrono::system_clock::now()));
    }
}

void AlertLog::raise_degraded(const GuestName& guest, Cause cause, std::string_view reason) {
    end_window_if_due(guest);
    if (remember({0, {}, {}, Action::allow, {}, 0, digest_of(reason)}).first || floods(cause, {})) {
        folded_++;
    } else {
        write(gap_to_ecs(guest, cause, reason, std::chrono::system_clock::now()));
    }
}

std::pair<bool, AlertLog::Recent&> AlertLog::remember(const Key& key) {
    const auto now = clock_();
    if (recent_.size() == remembered_limit && !recent_.contains(key)) {
        recent_.clear();
    }
    const auto [seen, added] = recent_.try_emplace(key);
    const bool repeat = !added && now - seen->second.since < window;
    if (!repeat) {
        seen->second = {now};
    }
    return {repeat, seen->second};
}

bool AlertLog::floods(Source source, const Sort& sort) {
    const bool first = budget_.sorts.insert(sort).second;
    if (!first && ((std::holds_alternative<uint32_t>(source) && budget_.all >= guest_limit) ||
                   budget_.by_source[source] >= process_limit)) {
        budget_.exceeded++;
        return true;
    }
    budget_.all++;
    budget_.by_source[source]++;
    return false;
}

void AlertLog::end_window_if_due(const GuestName& guest) {
    if (clock_() - budget_.since >= window) {
        flush(guest);
    }
}

void AlertLog::tick(const GuestName& guest) {
    write_summaries(guest);
    end_window_if_due(guest);
}

void AlertLog::flush(const GuestName& guest) {
    write_summaries(guest);
    if (budget_.exceeded > 0 || budget_.unrecorded > 0) {
        write(folding_to_ecs(guest, std::max(budget_.exceeded, budget_.unrecorded),
                             budget_.unrecorded, std::chrono::system_clock::now()));
    }
    budget_ = {.since = clock_()};
}

void AlertLog::write(const std::string& line) {
    (sink_(line) ? written_ : dropped_)++;
}

} // namespace vesper
