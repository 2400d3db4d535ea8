#pragma once

#include <cstdint>

namespace vesper {

enum class AgentState { off, on, no_driver, unavailable };

// Since attaching. docs/cli.md says what each means.
struct Counters {
    bool agent = false;
    AgentState agent_state = AgentState::off;
    uint64_t exits = 0;

    // Page-table events that reached the appliance.
    uint64_t walker = 0;
    uint64_t irrelevant = 0;
    uint64_t relevant = 0;
    uint64_t forwarded = 0;
    uint64_t stepped = 0;

    uint64_t agent_walks = 0;
    uint64_t agent_writes = 0;
    uint64_t agent_hooks = 0;
    uint64_t hooks = 0;

    uint64_t rights_repaired = 0;
    uint64_t frames_renewed = 0;

    uint64_t alerts = 0;
    uint64_t alerts_folded = 0;
    uint64_t alerts_dropped = 0;
    uint64_t processes_started = 0;
    uint64_t processes = 0;
    uint64_t processes_degraded = 0;
    uint64_t tables = 0;
};

} // namespace vesper
