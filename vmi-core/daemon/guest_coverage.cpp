#include "daemon/guest_coverage.hpp"

#include <fmt/format.h>

namespace vesper {

using Kind = CoverageEvent::Kind;

void GuestCoverage::tell(CoverageEvent event) const {
    event.digest = settings_.policy.digest;
    event.mode = mode_;
    sink_(to_ecs(name_, event, std::chrono::system_clock::now()));
}

// A gap keeps its first time, and its first reason that was not planned.
void GuestCoverage::begin(Gap gap) {
    if (gap_ && gap_->since <= gap.since) {
        std::swap(*gap_, gap);
    }
    if (gap_ && gap.planned && !gap_->planned) {
        gap = {gap.since, gap_->reason};
    }
    gap_ = std::move(gap);
}

void GuestCoverage::attached(Clock::time_point when, bool saw_boot,
                             std::optional<Clock::time_point> inherited) {
    if (auto saved = take_gap(settings_.state, name_.uuid);
        saved && !saw_boot && !(gap_ && gap_->since <= saved->since)) {
        begin(std::move(*saved));
        appeared_.reset();
    }
    if (inherited && !gap_) {
        begin({*inherited});
    }
    const auto appeared = std::exchange(appeared_, std::nullopt);
    const bool arrived = appeared && !saw_boot;
    if (arrived) {
        begin({*appeared, "it was restored, or migrated here", true});
    }
    const std::optional<Gap> gap = std::exchange(gap_, std::nullopt);
    if (!gap) {
        tell({.kind = Kind::attached, .message = "protection began"});
        return;
    }
    tell({.kind = Kind::resumed,
          .message = fmt::format("protection resumed after a gap of {:.3f} s{}: {}",
                                 std::chrono::duration<double>(when - gap->since).count(),
                                 arrived ? " on this host, and any time since it was let go" : "",
                                 gap->reason),
          .reason = gap->reason,
          .routine = gap->planned,
          .duration = when - gap->since,
          .partial = arrived});
}

void GuestCoverage::detached(Cause cause, const std::string& reason, Clock::time_point since) {
    tell({.kind = Kind::detached,
          .message = "protection ended: " + reason,
          .cause = cause,
          .reason = reason});
    if (cause != Cause::shutdown) {
        begin({since, reason, true});
    }
}

void GuestCoverage::lost(const std::string& reason, Clock::time_point since) {
    sink_(gap_to_ecs(name_, Cause::unprotected, reason, std::chrono::system_clock::now()));
    begin({since, reason});
}

void GuestCoverage::uncovered(const std::string& reason) {
    tell({.kind = Kind::uncovered,
          .message = "the guest has left coverage: " + reason,
          .cause = Cause::policy,
          .reason = reason});
}

void GuestCoverage::renamed(const std::string& old_name) {
    tell({.kind = Kind::renamed,
          .message = fmt::format("the guest {} is now called {}", old_name, name_.name)});
}

void GuestCoverage::save() const {
    if (gap_ && !appeared_) {
        // An earlier vesperd may have seen this gap begin.
        const auto saved = take_gap(settings_.state, name_.uuid);
        save_gap(settings_.state, name_.uuid,
                 {std::min(gap_->since, saved ? saved->since : gap_->since), gap_->reason,
                  gap_->planned});
    }
}

} // namespace vesper
