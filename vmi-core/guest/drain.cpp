#include "guest/drain.hpp"

#include <chrono>
#include <thread>

#include <spdlog/spdlog.h>

#include "agent/placed_gate.hpp"
#include "trap/pending_replies.hpp"
#include "xen/event_ring.hpp"

namespace vesper {
namespace {

using namespace std::chrono_literals;

// A kernel that has crashed, or means harm, may never turn interrupts on, take its pending reply,
// or leave the gate.
constexpr auto patience = 2s;
constexpr auto last_patience = 30s;

} // namespace

void drain(const Domain& domain, std::optional<Domain::Pause>& pause,
           const std::function<void()>& serve, const std::function<bool()>& idle) {
    using Clock = std::chrono::steady_clock;
    Journal& journal = domain.journal();
    GateDrain gate;
    const auto start = Clock::now();
    Clock::duration ran{};
    bool warned = false;
    for (serve(); domain.running(); serve()) {
        domain.progress();
        const std::vector<CpuState> cpus = domain.cpus();
        const bool clear = gate.done(journal.gate, cpus, Clock::now() - start < patience);
        if (idle() && clear && !has_pending_replies(journal) &&
            EventRing::answers_taken(journal, cpus)) {
            return;
        }
        if (ran > last_patience) {
            spdlog::error("guest {}: it is stuck in code of ours, which is being taken away",
                          domain.name());
            break;
        }
        const auto resumed = Clock::now();
        pause.reset();
        const bool held = domain.paused();
        if (held && resumed - start > patience && !std::exchange(warned, true)) {
            spdlog::warn("guest {}: cannot detach until it runs; unpause it", domain.name());
        }
        std::this_thread::sleep_for(held ? 50ms : 2ms);
        pause.emplace(domain);
        ran += held ? Clock::duration{} : Clock::now() - resumed;
    }
    discard_pending_replies(journal);
}

} // namespace vesper
