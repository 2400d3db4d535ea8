#include "report/alerts.hpp"

namespace vesper {
namespace {

constexpr size_t remembered_limit = 4096;
constexpr std::hash<std::string_view> digest_of;

} // namespace

void AlertLog::raise(const GuestName& guest, const Alert& alert) {
    const Act& act = alert.act;
    const uint32_t source = act.source ? act.source->pid : alert.process.pid;
    const Va address = act.target.address;
    const Va place = act.memory == Memory::import_table ? address - address.value % sizeof address
                                                        : page_of(address);
    if (!repeats({alert.process.pid, alert.verdict.protection,
                  act.target.address ? Act::Kind{} : act.kind, alert.verdict.action, place, source,
                  digest_of(alert.process.executable + '\n' + act.writer().module + '\n' +
                            (act.target.symbols.empty() ? "" : act.target.symbols[0]))}) &&
        !floods(guest, source, {alert.app, act.kind, alert.verdict.action})) {
        write(to_ecs(guest, alert, std::chrono::system_clock::now()));
    }
}

void AlertLog::raise_gap(const GuestName& guest, Cause cause, std::string_view reason) {
    if (!repeats({0, {}, {}, Action::allow, {}, 0, digest_of(reason)}) &&
        !floods(guest, cause, {})) {
        write(gap_to_ecs(guest, cause, reason, std::chrono::system_clock::now()));
    }
}

bool AlertLog::repeats(const Key& key) {
    const auto now = clock_();
    if (recent_.size() == remembered_limit) {
        recent_.clear();
    }
    const auto [seen, added] = recent_.try_emplace(key, now);
    if (!added && now - seen->second < window) {
        folded_++;
        return true;
    }
    seen->second = now;
    return false;
}

bool AlertLog::floods(const GuestName& guest, Source source, const Sort& sort) {
    tick(guest);
    const bool first = budget_.sorts.insert(sort).second;
    if (!first && ((std::holds_alternative<uint32_t>(source) && budget_.all >= guest_limit) ||
                   budget_.by_source[source] >= process_limit)) {
        folded_++;
        budget_.exceeded++;
        return true;
    }
    budget_.all++;
    budget_.by_source[source]++;
    return false;
}

void AlertLog::tick(const GuestName& guest) {
    if (clock_() - budget_.since >= window) {
        flush(guest);
    }
}

void AlertLog::flush(const GuestName& guest) {
    if (budget_.exceeded > 0) {
        write(loss_to_ecs(guest, Loss::folded, budget_.exceeded, std::chrono::system_clock::now()));
    }
    budget_ = {.since = clock_()};
}

void AlertLog::write(const std::string& line) {
    (sink_(line) ? written_ : dropped_)++;
}

} // namespace vesper
