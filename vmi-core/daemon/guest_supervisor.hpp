#pragma once

#include <future>

#include "base/sockets.hpp"
#include "daemon/guest_coverage.hpp"
#include "daemon/guest_stats.hpp"
#include "daemon/output.hpp"
#include "daemon/worker.hpp"

namespace vesper {

// The supervisor's side of one guest: keeps a worker on it, and reports each time that it has none.
class GuestSupervisor {
public:
    // `appeared` is when the guest was last seen not to exist, if we were there to see it.
    GuestSupervisor(Settings& settings, Output& output, const DomainInfo& guest, std::string name,
                    Job job, std::optional<Clock::time_point> appeared);
    GuestSupervisor(const GuestSupervisor&) = delete;
    GuestSupervisor& operator=(const GuestSupervisor&) = delete;

    // Call serve() when this is readable. It is -1 while there is no worker.
    int descriptor() const { return link_ ? link_->descriptor() : -1; }
    void serve(Hits& hits);
    // Call a few times a second, and after serve(). `guest` is null once the domain has gone.
    void tick(const DomainInfo* guest);

    // Passes SIGUSR1 or SIGUSR2 on.
    void request(int signal);
    bool awaiting_reply() const;
    // For Cause::stop or Cause::policy.
    void stop(Cause cause);
    // Call when the policy has changed. If that no longer covers the guest, it is let go.
    void follow_policy();
    // It has been detached on request, and starts no worker before resume().
    bool held_off() const { return held_off_; }
    void resume();
    void rename(std::string name);
    // Has the worker bring status() up to date.
    void ask_for_report();
    bool owes_report() const { return protecting_ && owes_report_; }
    struct Reply {
        bool refused;
        std::string text;
    };
    // Throws unless the guest is protected. The reply comes later, unless the worker ends first.
    std::future<Reply> ask(const std::string& question);
    // Whether the policy has yet to reach the guest, and we are at work on that.
    bool is_behind() const;
    const GuestName& name() const { return name_; }
    bool covered() const { return covered_; }
    bool has_apps() const { return !apps_.empty(); }
    bool protecting() const { return protecting_; }

    // It has no worker, and will start none.
    bool finished() const { return finished_; }
    // It finished with the guest unprotected or unclean.
    bool failed() const { return failed_; }
    // Whether status() has changed in more than its counters since this was last called.
    bool take_news() { return std::exchange(news_, false); }
    GuestStatus status() const;

private:
    void start(Job job);
    void watch_worker(Clock::duration passed);
    void on_attached();
    void on_exit(const DomainInfo* guest);
    void lose(const std::string& cause, Clock::time_point since, bool our_fault);
    void let_go(Cause cause, const std::string& reason, Clock::time_point since);
    void read_policy();
    uint64_t generation() const { return settings_.generation + renames_; }
    void refuse(const std::string& reason);
    void raise(const Output::AlertSource& source, std::string line);
    void pass_policy_on();
    uint64_t dropped_from_file() const;
    uint64_t dropped_from_syslog() const;
    void report_drops();
    bool dirty() const;

    Settings& settings_;
    Output& output_;
    DomainInfo guest_;
    GuestName name_;
    Job job_;

    std::optional<Link> link_;
    pid_t worker_ = 0;
    bool hung_up_ = false;
    bool protecting_ = false;
    uint64_t generation_sent_ = 0;
    uint64_t renames_ = 0; // Each may change the guest's part of the policy.
    uint64_t beats_ = 0;
    Clock::duration silent_for_{};
    Clock::time_point last_tick_ = Clock::now();
    std::optional<uint64_t> served_before_request_;

    GuestCoverage coverage_;
    bool covered_ = true;
    std::vector<AppStatus> apps_;
    Hits matches_;
    Cause stop_cause_ = Cause::stop;
    bool expects_suspend_ = false;
    std::string reason_; // Why it is not protected.
    Clock::time_point next_attach_;
    Clock::time_point next_recovery_;
    unsigned strikes_ = 0;
    unsigned recoveries_ = 0; // In a row.
    uint64_t restarts_ = 0;
    bool held_off_ = false;
    bool finished_ = false;
    bool failed_ = false;
    bool news_ = false;

    Counters counters_;
    GuestStats stats_;
    std::string processes_;
    bool owes_report_ = false;
    uint64_t questions_ = 0;
    std::map<std::string, std::promise<Reply>> unanswered_;
    Output::Source log_ = Output::new_source();
    Output::AlertSource alerts_;
    Output::AlertSource own_alerts_; // A flood must not crowd these out.
    Output::AlertSource notices_;    // Of losses. Such a notice is not itself counted as lost.
    uint64_t notices_lost_ = 0;
    uint64_t dropped_by_workers_ = 0; // By those before the present one.
    uint64_t drops_reported_ = 0;
    uint64_t syslog_drops_reported_ = 0;
    Clock::time_point next_drop_report_;
};

} // namespace vesper
