#pragma once

#include <deque>

#include "daemon/settings.hpp"
#include "report/record.hpp"
#include "report/status.hpp"

namespace vesper {

// What one guest's alerts and counters add up to, across its workers.
class GuestStats {
public:
    void count(const Record& record) {
        if (const auto& alert = record.alert) {
            verdicts_[{alert->verdict.protection->name(), alert->verdict.action}]++;
        }
        gaps_ += record.action == "degraded" ? 1 : 0;
    }

    // Something went wrong while the guest stayed protected.
    void trouble(std::string reason) { trouble_ = {Clock::now(), std::move(reason)}; }

    void sample(const Counters& counters) {
        const auto now = Clock::now();
        if (!samples_.empty() && counters.exits < samples_.back().second.exits) {
            samples_.clear(); // A new worker's.
        }
        if (samples_.empty() || now - samples_.back().first >= std::chrono::seconds(1)) {
            samples_.emplace_back(now, counters);
        }
        if (samples_.size() > rate_seconds + 1) {
            samples_.pop_front();
        }
    }

    void add_to(GuestStatus& status) const {
        status.verdicts = verdicts_;
        status.gaps = gaps_;
        if (status.state == GuestState::whole && trouble_ &&
            Clock::now() - trouble_->first < trouble_memory) {
            status.state = GuestState::degraded;
            status.reason = trouble_->second;
        }
        if (samples_.size() > 1 && status.state != GuestState::unprotected) {
            const auto rate = [&](uint64_t Counters::*counter) {
                const auto& [start, first] = samples_.front();
                const auto& [end, last] = samples_.back();
                return double(std::max(last.*counter, first.*counter) - first.*counter) /
                       std::chrono::duration<double>(end - start).count();
            };
            status.rates = {rate(&Counters::exits),
                            rate(&Counters::agent_walks) + rate(&Counters::agent_writes) +
                                rate(&Counters::agent_hooks),
                            rate(&Counters::alerts)};
        }
    }

private:
    static constexpr size_t rate_seconds = 5;
    static constexpr std::chrono::minutes trouble_memory{5};

    decltype(GuestStatus::verdicts) verdicts_;
    uint64_t gaps_ = 0;
    std::optional<std::pair<Clock::time_point, std::string>> trouble_;
    std::deque<std::pair<Clock::time_point, Counters>> samples_;
};

} // namespace vesper
