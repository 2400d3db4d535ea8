#include "guest/session.hpp"

#include <chrono>
#include <thread>

#include <spdlog/spdlog.h>

#include "base/error.hpp"

namespace vesper {
namespace {

constexpr auto drain_interval = std::chrono::milliseconds(2);
constexpr auto drain_patience = std::chrono::seconds(5);

std::unique_ptr<System> find_system_in(const Domain& domain, Profiles& profiles,
                                       PhysicalMemory& memory, AlertLog& alerts) {
    const std::vector<CpuState> cpus = domain.cpus();
    try {
        return find_system(profiles, memory, cpus);
    } catch (const Error& error) {
        alerts.raise_gap({domain.name(), domain.uuid()},
                         fmt::format("the guest is unprotected: {}", error.what()));
        throw Error("guest {} is unprotected: {}", domain.name(), error.what());
    }
}

TableFilter* filter_of(const std::unique_ptr<Agent>& agent) {
    return agent ? &agent->tables() : nullptr;
}

Lease::MakeView hidden_view(Altp2m& altp2m) {
    return [&altp2m]() -> View& { return altp2m.create_read_only(Altp2m::Reach::hidden); };
}

} // namespace

Session::Session(const Domain& domain, const Policy& policy, Profiles& profiles, AlertLog& alerts,
                 bool use_agent)
    : domain_(domain), alerts_(alerts), memory_(domain), pause_(std::in_place, domain),
      system_(find_system_in(domain, profiles, memory_, alerts)), monitor_(domain),
      annex_(domain, memory_), altp2m_(domain),
      agent_(use_agent ? std::make_unique<Agent>(domain, altp2m_, annex_, memory_) : nullptr),
      rights_(altp2m_.guest_view()), mirror_(memory_, rights_, filter_of(agent_)),
      writer_(memory_, mirror_, filter_of(agent_)),
      stepper_(hidden_view(altp2m_), altp2m_.guest_view().id()),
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
                  }}),
      enforcer_(*system_, alerts, {domain.name(), domain.uuid()}),
      modules_(*system_, memory_, rights_),
      processes_({*system_, memory_, rights_, mirror_, modules_, enforcer_}, policy, counters_) {
    if (agent_ && !system_->needs_driver()) {
        open_gate(Va{});
    }
    system_->install(hooks_, processes_);
    processes_.adopt_running();
    mirror_.commit();
    enforcer_.finish(nullptr);
    processes_.settle();
    pause_.reset();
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

// Stops all new work, then lets the guest run until the work under way is over. Returns with the
// guest paused and no vCPU waiting.
void Session::wind_down() {
    pause_.emplace(domain_);
    serve_waiting();
    hellos_left_ = 0;
    while (!system_->stop() && domain_.running()) {
        run_briefly();
    }
    if (agent_) {
        agent_->disarm();
    }
    processes_.clear();
    modules_.clear();
    mirror_.commit();

    // A vCPU takes the registers of our last answer when it next runs, and Xen forgets them when
    // the ring closes. It would then repeat a store that we have already made.
    const auto answered_at = domain_.run_times();
    const auto impatient_at = std::chrono::steady_clock::now() + drain_patience;
    bool patient = true;
    while (domain_.running()) {
        const bool all_ran =
            std::ranges::equal(domain_.run_times(), answered_at,
                               [](auto now, auto then) { return !now || now != then; });
        if (all_ran && !stepper_.active() && (!agent_ || agent_->drained(patient))) {
            return;
        }
        if (patient && std::chrono::steady_clock::now() > impatient_at) {
            spdlog::warn("guest {}: cannot detach until it runs; is it paused?", domain_.name());
            patient = false;
        }
        run_briefly();
    }
}

void Session::run_briefly() {
    pause_.reset();
    std::this_thread::sleep_for(drain_interval);
    pause_.emplace(domain_);
    serve_waiting();
}

void Session::serve() {
    monitor_.acknowledge();
    serve_waiting();
}

Counters Session::counters() const {
    Counters counters = counters_;
    if (agent_) {
        const Agent::Counters agent = agent_->counters();
        counters.agent = agent_->armed();
        counters.agent_walks = agent.walks;
        counters.agent_writes = agent.writes;
        counters.agent_hooks = agent.hooks;
    }
    counters.alerts = alerts_.written();
    counters.alerts_folded = alerts_.folded();
    counters.processes = processes_.size();
    counters.tables = mirror_.table_count();
    return counters;
}

} // namespace vesper
