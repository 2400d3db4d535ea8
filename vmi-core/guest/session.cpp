#include "guest/session.hpp"

#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "guest/drain.hpp"
#include "guest/state_files.hpp"

namespace vesper {
namespace {

// Until a kernel has processes, it may still be rewriting its code and starting its CPUs.
std::unique_ptr<System> find_system_in(const Domain& domain, Profiles& profiles,
                                       PhysicalMemory& memory) {
    const std::vector<CpuState> cpus = domain.cpus();
    try {
        auto system = find_system(profiles, memory, cpus);
        if (system->processes().empty()) {
            throw NotBooted("its kernel has no processes; wait until it has booted");
        }
        return system;
    } catch (const NotBooted&) {
        throw;
    } catch (const GuestFault& fault) {
        throw NotBooted("its kernel cannot be read: {}", fault.what());
    } catch (const Error& error) {
        throw Error("guest {} is unprotected: {}", domain.name(), error.what());
    }
}

// `vesper detach` makes its request and then waits for the ring to close. We look once the ring is
// open, so one of us sees the other.
const Domain& unless_detached(const Domain& domain) {
    domain.require_not_detached();
    return domain;
}

TableFilter* filter_of(const std::unique_ptr<Agent>& agent) {
    return agent ? &agent->tables() : nullptr;
}

Lease::MakeView hidden_view(Altp2m& altp2m) {
    return [&altp2m]() -> View& { return altp2m.create_read_only(Altp2m::Reach::hidden); };
}

} // namespace

Session::Session(const Domain& domain, GuestMemory& memory, const Policy& policy,
                 Profiles& profiles, AlertLog& alerts, bool use_agent, const std::string& state)
    : domain_(domain), alerts_(alerts), memory_(memory), pause_(std::in_place, domain),
      system_(find_system_in(domain, profiles, memory_)), monitor_(domain),
      annex_(unless_detached(domain), memory_), altp2m_(domain),
      agent_(use_agent ? std::make_unique<Agent>(domain, altp2m_, annex_) : nullptr),
      rights_(altp2m_.guest_view()), mirror_(memory_, rights_, filter_of(agent_)),
      writer_(memory_, mirror_, filter_of(agent_), domain.journal()),
      stepper_(hidden_view(altp2m_), rights_, altp2m_.guest_view().id()),
      loan_(hidden_view(altp2m_), rights_, altp2m_.guest_view().id()),
      hooks_({.memory = memory_,
              .guest_view = altp2m_.guest_view(),
              .rights = rights_,
              .stepper = stepper_,
              .allocate =
                  [this] {
                      const Annex::Block block = annex_.allocate(1);
                      return Hooks::Copy{block.frames.begin, block.pages};
                  },
              .offload =
                  [this](Va rip, uint8_t rest, vesper_hook_filter filter) {
                      return door_ && agent_->tables().add_hook(rip, rest, filter);
                  },
              .journal = domain.journal()}),
      enforcer_(*system_, alerts, {domain.name(), domain.uuid()}),
      auditor_(domain, altp2m_, memory_, enforcer_, counters_),
      modules_(*system_, memory_, rights_), dirty_logs_(memory_, rights_, filter_of(agent_)),
      processes_({*system_, memory_, rights_, mirror_, modules_, enforcer_},
                 policy.for_guest(domain.name(), domain.uuid()), counters_,
                 identity_path(state, domain.uuid())) {
    if (agent_ && !system_->needs_driver()) {
        open_gate(Va{});
    }
    system_->install(hooks_, processes_);
    processes_.adopt_running(domain.progress);
    settle();
    pause_.reset();
}

void Session::settle() {
    mirror_.commit();
    enforcer_.finish(nullptr);
    settle_processes();
}

void Session::settle_processes() {
    processes_.settle();
    if (agent_) {
        agent_->tables().want_any_space(counters_.processes_degraded > 0);
    }
}

void Session::reload(const Policy& policy) {
    const Domain::Pause pause(domain_);
    enforcer_.rename(domain_.name());
    processes_.reload(policy.for_guest(domain_.name(), domain_.uuid()), domain_.progress);
    settle();
    regain_wanted_ = true;
}

Session::~Session() {
    try {
        wind_down();
    } catch (const std::exception& error) {
        if (domain_.running()) {
            spdlog::error("{}", error.what());
        }
    }
}

// Stops all new work, then lets the guest run until the work under way is over.
void Session::wind_down() {
    pause_.emplace(domain_);
    stopping_ = true;
    system_->stop();
    if (agent_) {
        agent_->disarm();
    }
    processes_.clear();
    modules_.clear();
    mirror_.commit();
    drain(
        domain_, pause_, [this] { serve_waiting(); },
        [this] { return system_->stop() && !stepper_.active(); });
}

void Session::audit() {
    system_->verify_hooks();
    auditor_.tick();
    audit_gate();
    regain_huge_pages();
    if (processes_.tick()) {
        const Domain::Pause pause(domain_);
        try {
            processes_.review(domain_.progress);
        } catch (const GuestFault& fault) {
            enforcer_.gap(Cause::guest_fault, fault.what());
        }
        settle();
    }
    if (sampling_ && std::chrono::steady_clock::now() > sampling_->until) {
        sampling_.reset();
    }
}

void Session::serve() {
    monitor_.acknowledge();
    serve_waiting();
}

std::vector<ProcessStatus> Session::processes() const {
    std::vector<ProcessStatus> all;
    for (const auto& [space, process] : processes_.all()) {
        all.push_back({process->info().pid, process->app().name, process->info().executable,
                       process->degraded()});
    }
    std::ranges::sort(all, {}, &ProcessStatus::pid);
    return all;
}

Counters Session::counters() const {
    Counters counters = counters_;
    if (agent_) {
        const Agent::Counters agent = agent_->counters();
        counters.agent = agent_->armed();
        counters.agent_state = counters.agent                            ? AgentState::on
                               : system_->needs_driver() && !gate_tried_ ? AgentState::no_driver
                                                                         : AgentState::unavailable;
        counters.agent_walks = agent.walks;
        counters.agent_writes = agent.writes;
        counters.agent_hooks = agent.hooks;
    }
    counters.forwarded_work = forwarded_work_.median();
    counters.alerts = alerts_.written();
    counters.alerts_folded = alerts_.folded();
    counters.alerts_dropped = alerts_.dropped();
    counters.processes = processes_.size();
    counters.limits = limit_counts();
    counters.tables = mirror_.table_count();
    return counters;
}

} // namespace vesper
