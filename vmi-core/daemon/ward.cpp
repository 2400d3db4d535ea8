#include "daemon/ward.hpp"

#include <csignal>
#include <cstring>
#include <sys/wait.h>

#include <spdlog/spdlog.h>

namespace vesper {
namespace {

using namespace std::chrono_literals;
using Phase = Vitals::Phase;

// Attaching pauses the guest, so a worker that keeps failing is replaced ever more slowly.
constexpr unsigned free_strikes = 3;
constexpr auto longest_delay = 60s;
// As long as the toolstack gives a guest to take a request to suspend, and then to do so.
constexpr auto suspend_patience = 120s;
constexpr unsigned recovery_limit = 8;

Clock::duration delay_after(unsigned strikes) {
    return std::min<Clock::duration>(1s * (1U << std::min(strikes, 8U)), longest_delay);
}

WallTime wall_time() {
    return std::chrono::system_clock::now();
}

} // namespace

Ward::Ward(Settings& settings, Output& output, const DomainInfo& guest, std::string name, Job job,
           std::optional<Clock::time_point> appeared)
    : settings_(settings), output_(output), guest_(guest), name_{std::move(name), guest.uuid},
      job_(job), reason_("it is being attached to") {
    if (appeared) {
        gap_ = {*appeared, "it was restored, or migrated here", true};
    }
}

bool Ward::dirty() const {
    return JournalFile::abandoned(settings_.state, guest_.uuid, guest_.id);
}

void Ward::start(Job job) {
    try {
        worker_ = start_worker(settings_, guest_, job, link_.emplace());
        hung_up_ = false;
        beats_ = 0;
        silent_for_ = {};
        news_ = !settings_.only;
    } catch (const Error& error) {
        link_.reset();
        next_recovery_ = Clock::now() + 1s;
        recoveries_++;
        refuse(error.what());
    }
}

void Ward::serve() {
    hung_up_ = !link_->receive([this](Link::Kind kind, std::string text) {
        if (kind == Link::Kind::alert) {
            output_.alert(alerts_, std::move(text));
        } else if (kind == Link::Kind::log) {
            output_.log(log_, std::move(text));
        }
    });
}

void Ward::tick(const DomainInfo* guest) {
    const auto now = Clock::now();
    // If we were held up ourselves, the worker probably was too.
    const auto passed = std::min<Clock::duration>(now - std::exchange(last_tick_, now), 1s);
    if (link_) {
        watch_worker(passed);
    }
    if (link_ && hung_up_) {
        on_exit(guest);
    }
    report_drops();
    if (link_ || finished_) {
        return;
    }

    if (guest != nullptr && guest->suspended) {
        next_attach_ = now; // If it runs again, the save is over.
    }
    const bool lives = guest != nullptr && (guest->running || guest->suspended || !settings_.only);
    const bool unclean = guest != nullptr && dirty();
    if (job_ == Job::protect && guest != nullptr && guest->running && now >= next_attach_ &&
        now >= next_recovery_) {
        start(Job::protect);
    } else if (unclean && recoveries_ < recovery_limit) {
        if (now >= next_recovery_) {
            start(Job::only_recover);
        }
    } else if (job_ == Job::only_recover || !lives) {
        finished_ = true;
        failed_ = failed_ || unclean;
        if (unclean) {
            spdlog::error("guest {}: it could not be cleaned; run `vesper recover`", name_.name);
        } else if (!failed_) {
            spdlog::info("guest {}: {}", name_.name,
                         guest != nullptr && guest->running ? "detached" : "it has stopped");
        }
    }
}

void Ward::watch_worker(Clock::duration passed) {
    const Vitals& vitals = link_->vitals();
    if (!protecting_ && vitals.attached_at.load() != Clock::time_point{}) {
        on_attached();
    } else if (vitals.phase == Phase::booting &&
               std::exchange(reason_, "it is booting") != reason_) {
        news_ = true;
    }
    if (protecting_ && Clock::now() - vitals.attached_at.load() > longest_delay) {
        strikes_ = 0;
    }
    const uint64_t beats = vitals.beats;
    silent_for_ = std::exchange(beats_, beats) == beats ? silent_for_ + passed : Clock::duration{};
    if (silent_for_ >= settings_.deadline) {
        kill(worker_, SIGKILL);
    }
}

void Ward::on_attached() {
    const Vitals& vitals = link_->vitals();
    if (const auto since = vitals.inherited_gap.load(); !gap_ && since != Clock::time_point{}) {
        gap_ = {since, "an earlier vesperd died"};
    }
    if (gap_ && !(gap_->unless_booting && vitals.saw_boot)) {
        const auto length = vitals.attached_at.load() - gap_->since;
        output_.alert(own_alerts_, resumption_to_ecs(name_, gap_->cause, length, wall_time()));
    }
    gap_.reset();
    reason_.clear();
    recoveries_ = 0;
    protecting_ = true;
    news_ = true;
}

void Ward::on_exit(const DomainInfo* guest) {
    int status = 0;
    waitpid(worker_, &status, 0);
    const Vitals& vitals = link_->vitals();
    const std::string reason = vitals.reason.data();
    const auto since = protecting_ ? vitals.protected_at.load() : Clock::now();
    const bool running = guest != nullptr && guest->running;
    if (protecting_) {
        counters_ = vitals.counters;
        dropped_by_workers_ += std::exchange(counters_.alerts_dropped, 0);
    }

    const bool died = !WIFEXITED(status) || WEXITSTATUS(status) != 0;
    recoveries_ = dirty() ? recoveries_ + 1 : 0;
    if (recoveries_ >= recovery_limit / 2) {
        next_recovery_ = Clock::now() + 1s;
    }
    if (guest == nullptr || (!died && !running && !guest->suspended)) {
        reason_ = "it has stopped";
    } else if (died && silent_for_ >= settings_.deadline) {
        lose("its worker stalled", since, true);
    } else if (died && WIFSIGNALED(status)) {
        lose(fmt::format("its worker ended with SIG{}", sigabbrev_np(WTERMSIG(status))), since,
             WTERMSIG(status) != SIGKILL);
    } else if (died || vitals.phase == Phase::failed) {
        lose(fmt::format("its worker failed: {}", reason), since, true);
    } else if (vitals.phase == Phase::refused) {
        refuse(reason);
    } else if (vitals.phase == Phase::guest_suspending) {
        lose("it is being saved or shut down", since, false);
        next_attach_ = Clock::now() + suspend_patience;
    } else if (vitals.phase == Phase::guest_stopped && guest->suspended) {
        lose("it was suspended with no warning, so an image saved now may not restore", since,
             false);
    } else if (vitals.phase == Phase::detached && protecting_ && job_ == Job::protect) {
        lose("its worker was told to stop", since, false);
    }
    news_ = news_ || protecting_ || !settings_.only;
    link_.reset();
    worker_ = 0;
    protecting_ = false;
    served_before_request_.reset();
}

void Ward::lose(const std::string& cause, Clock::time_point since, bool our_fault) {
    spdlog::warn("guest {}: {}", name_.name, cause);
    output_.alert(own_alerts_, gap_to_ecs(name_, cause, wall_time()));
    if (!gap_ || gap_->unless_booting) {
        gap_ = {gap_ ? gap_->since : since, cause};
    }
    reason_ = cause;
    restarts_++;
    if (our_fault && ++strikes_ > free_strikes) {
        next_attach_ = Clock::now() + delay_after(strikes_ - free_strikes - 1);
    }
}

void Ward::refuse(const std::string& reason) {
    if (std::exchange(reason_, reason) != reason) {
        spdlog::error("{}", reason);
        output_.alert(own_alerts_, gap_to_ecs(name_, reason, wall_time()));
    }
    if (!gap_ || gap_->unless_booting) {
        gap_ = {Clock::now(), reason};
    }
    next_attach_ = Clock::now() + delay_after(++strikes_);
    if (settings_.only) {
        failed_ = true;
        job_ = Job::only_recover;
    }
}

void Ward::report_drops() {
    const uint64_t dropped = status().counters.alerts_dropped;
    const bool flowing = alerts_->queued == 0 && own_alerts_->queued == 0;
    if (dropped > drops_reported_ && flowing && Clock::now() >= next_drop_report_) {
        output_.alert(own_alerts_, loss_to_ecs(name_, Loss::dropped, dropped, wall_time()));
        drops_reported_ = dropped;
        next_drop_report_ = Clock::now() + AlertLog::window;
    }
}

void Ward::request(int signal) {
    if (protecting_) {
        served_before_request_ = link_->vitals().requests_served;
        kill(worker_, signal);
    }
}

bool Ward::awaiting_reply() const {
    return link_ && served_before_request_ == link_->vitals().requests_served.load();
}

void Ward::stop() {
    job_ = Job::only_recover;
    recoveries_ = 0;
    if (link_) {
        kill(worker_, SIGTERM);
    }
}

GuestStatus Ward::status() const {
    Counters counters = protecting_ ? link_->vitals().counters : counters_;
    counters.alerts_dropped += dropped_by_workers_ + alerts_->dropped + own_alerts_->dropped;
    return {name_.name, name_.uuid, protecting_, reason_, worker_, restarts_, counters};
}

} // namespace vesper
