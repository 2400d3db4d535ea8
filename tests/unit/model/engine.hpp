// All of the appliance that needs no Xen, wired as a Session wires it, protecting a model.
#pragma once

#include "guest/processes.hpp"
#include "model/model.hpp"

namespace vesper {

class Engine {
public:
    Engine(Model& model, System& system, const Policy& policy, const Limits& limits);

    // Runs one event's work, and ends the event.
    void handle(const std::function<void()>& work, Event* event = nullptr);
    void attach();
    // The guest calls a hooked function.
    void call(Va function, Event& event);
    // The guest sets an entry, making any tables above it.
    void store(Gfn root, Va address, uint64_t entry, unsigned level = 1);
    void store(Gpa slot, uint64_t entry);
    // Whether a fetch from a mapped address goes ahead.
    bool runs(Event event, Va address);
    // The verdict on a write to a frame.
    Action write(Event event, Gfn frame);
    // The lines since this was last called.
    std::vector<std::string> new_alerts() { return std::exchange(lines, {}); }
    // Lets go of all but the hooks.
    void detach();

    FakeMemory& memory;
    System& system;
    FakeView view;
    FakeView lease{3};
    Rights rights{view};
    Mirror mirror{memory, rights, nullptr};
    Stepper stepper;
    Journal journal;
    Page hooked_copy{};
    Hooks hooks;
    std::vector<std::string> lines;
    AlertLog alerts;
    Enforcer enforcer;
    Modules modules{system, memory, rights};
    Counters counters;
    Processes processes;
};

} // namespace vesper
