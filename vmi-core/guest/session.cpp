#include "guest/session.hpp"

#include <chrono>
#include <thread>

#include <spdlog/spdlog.h>

#include "base/error.hpp"

namespace vesper {
namespace {

constexpr auto drain_interval = std::chrono::milliseconds(2);
constexpr auto drain_patience = std::chrono::seconds(5);

std::unique_ptr<System> find_system_in(const Domain& domain, Profile& profile,
                                       PhysicalMemory& memory) {
    const std::vector<CpuState> cpus = domain.cpus();
    try {
        return find_system(profile, memory, cpus);
    } catch (const Error& error) {
        throw Error("guest {}: {}", domain.name(), error.what());
    }
}

TableFilter* filter_of(const std::unique_ptr<Agent>& agent) {
    return agent ? &agent->tables() : nullptr;
}

Lease::MakeView hidden_view(Altp2m& altp2m) {
    return [&altp2m]() -> View& { return altp2m.create_read_only(Altp2m::Reach::hidden); };
}

} // namespace

Session::Session(const Domain& domain, const Policy& policy, Profile& profile, AlertLog& alerts,
                 bool use_agent)
    : domain_(domain), alerts_(alerts), memory_(domain), pause_(std::in_place, domain),
      system_(find_system_in(domain, profile, memory_)), monitor_(domain), annex_(domain, memory_),
      altp2m_(domain), agent_(use_agent ? install_agent() : nullptr),
      door_(agent_ ? system_->open_door(agent_->gate_frame(), agent_->gate_entry()) : nullptr),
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
                      return agent_ && agent_->tables().add_hook(rip, rest, filter);
                  }}),
      enforcer_(*system_, alerts, {domain.name(), domain.uuid()}),
      modules_(*system_, memory_, rights_),
      processes_({*system_, memory_, rights_, mirror_, modules_, enforcer_}, policy, counters_) {
    system_->install(hooks_, processes_);
    processes_.adopt_running();
    mirror_.commit();
    enforcer_.finish(nullptr);
    processes_.settle();
    pause_.reset();
}

// Protection is the same without the agent, so a guest that cannot have one is only told so.
std::unique_ptr<Agent> Session::install_agent() {
    try {
        auto agent =
            std::make_unique<Agent>(domain_, altp2m_, annex_, memory_, system_->gate_site());
        if (agent->arm()) {
            return agent;
        }
        spdlog::warn("guest {}: no agent, so protection is slower: the host's CPU has no #VE, or "
                     "RDTSCP does not tell the guest's CPUs apart",
                     domain_.name());
    } catch (const GuestFault& fault) {
        spdlog::warn("guest {}: no agent, so protection is slower: {}", domain_.name(),
                     fault.what());
    }
    return nullptr;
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
    hooks_.disable_all();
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
        pause_.reset();
        std::this_thread::sleep_for(drain_interval);
        pause_.emplace(domain_);
        serve_waiting();
    }
}

void Session::serve() {
    monitor_.acknowledge();
    serve_waiting();
}

Counters Session::counters() const {
    Counters counters = counters_;
    if (agent_) {
        const Agent::Counters agent = agent_->counters();
        counters.agent = true;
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
