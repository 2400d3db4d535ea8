#pragma once

#include "daemon/settings.hpp"
#include "guest/state_files.hpp"
#include "report/coverage.hpp"

namespace vesper {

// Tells when one guest's protection begins and ends, and how long each gap was. A gap is kept in
// the state folder, so its length is whole though vesperd restarts.
class GuestCoverage {
public:
    using Sink = std::function<void(std::string line)>;
    // `appeared` is when the guest was last seen not to exist, if we were there to see it.
    GuestCoverage(const Settings& settings, const GuestName& name,
                  std::optional<Clock::time_point> appeared, Sink sink)
        : settings_(settings), name_(name), appeared_(appeared), sink_(std::move(sink)) {}

    // `inherited` is when a worker that died last protected it, if we cleared up after one.
    void attached(Clock::time_point when, bool saw_boot,
                  std::optional<Clock::time_point> inherited);
    // Each begins a gap, unless there is one. The first was planned, and the second is an alert.
    void detached(Cause cause, const std::string& reason, Clock::time_point since);
    void lost(const std::string& reason, Clock::time_point since);
    void uncovered(const std::string& reason);
    void renamed(const std::string& old_name);

    // Call once a worker has gone, since it may have saved less than we know.
    void save() const;
    bool in_planned_gap() const { return gap_ && gap_->planned; }

    // The mode of the guest's own part of the policy, for the events.
    void set_mode(std::string_view mode) { mode_ = mode; }
    std::string_view mode() const { return mode_; }

private:
    void begin(Gap gap);
    void tell(CoverageEvent event) const;

    const Settings& settings_;
    const GuestName& name_;
    std::optional<Clock::time_point> appeared_;
    Sink sink_;
    std::string_view mode_;
    std::optional<Gap> gap_;
};

} // namespace vesper
