// The engine that vesperd uses, protecting a model guest on a fake host.
#pragma once

#include "engine/engine.hpp"
#include "model/model.hpp"
#include "protections/registry.hpp"

namespace vesper {

struct FakeHost {
    static constexpr Gfn reserved_frame{1 << 30};

    FakeView view{VESPER_GUEST_VIEW};
    FakeView scratch{3};
    Journal journal;
    Page hooked_copy{};
    std::set<Gfn> reset_by_xen;
    unsigned driver_calls = 0;
    std::vector<std::string> lines;
    AlertLog alerts{[this](const std::string& line) {
                        lines.push_back(line);
                        return true;
                    },
                    [] { return AlertLog::Time{}; }};

    Engine::Platform platform(Model& model, GuestOs& os, AgentLink* agent);
};

class ModelEngine : public FakeHost, public Engine {
public:
    ModelEngine(Model& model, GuestOs& os, const Policy& policy, const Limits& limits,
                std::span<const MonitorFactory> monitors = monitor_factories(),
                AgentLink* agent = nullptr);

    // Does some work that has no event of its own.
    void handle(const std::function<void()>& work);
    // Routes an event, and then ends any single step that it began.
    void send(Event& event);
    void attach();
    // The guest calls a function that has a breakpoint.
    void call(Va function, Event& event);
    // The guest sets an entry, making any tables above it.
    void store(Gfn root, Va address, uint64_t entry, unsigned level = 1);
    void store(Gpa slot, uint64_t entry);
    // Whether a fetch from a mapped address goes ahead.
    bool runs(Event event, Va address);
    // Whether a write to a frame goes ahead.
    bool writes(Event event, Gfn frame);
    // The lines since this was last called.
    std::vector<std::string> new_alerts() { return std::exchange(lines, {}); }

    FakeMemory& memory;
    GuestOs& os;
};

} // namespace vesper
