#include "model/engine.hpp"

namespace vesper {
namespace {

constexpr Gfn outside_ram{1 << 30};

} // namespace

Engine::Engine(Model& model, System& system, const Policy& policy, const Limits& limits)
    : memory(model.memory), system(system),
      stepper([this]() -> View& { return lease; }, rights, view.id()),
      hooks({memory, view, rights, stepper,
             [this] {
                 return Hooks::Copy{outside_ram, &hooked_copy};
             },
             [](Va, uint8_t, vesper_hook_filter) { return false; }, journal}),
      alerts(
          [this](const std::string& line) {
              lines.push_back(line);
              return true;
          },
          [] { return AlertLog::Time{}; }),
      enforcer(system, alerts, {"guest", "uuid"}),
      processes({system, memory, rights, mirror, modules, enforcer}, policy, counters, "", limits) {
    system.install(hooks, processes);
    rights.commit();
}

void Engine::handle(const std::function<void()>& work, Event* event) {
    try {
        work();
    } catch (const GuestFault& fault) {
        enforcer.gap(Cause::guest_fault, fault.what());
    }
    mirror.commit();
    enforcer.finish(event);
    processes.settle();
}

void Engine::attach() {
    handle([&] { processes.adopt_running([] {}); });
}

void Engine::call(Va function, Event& event) {
    event.user_mode = false;
    event.registers.rip = function;
    handle([&] { hooks.handle_breakpoint(event); }, &event);
}

void Engine::store(Gpa slot, uint64_t entry) {
    if (mirror.watches(frame_of(slot))) {
        handle([&] { mirror.store(slot, memory[slot], entry); });
    } else {
        memory[slot] = entry;
    }
}

void Engine::store(Gfn root, Va address, uint64_t entry, unsigned level) {
    const auto slot_in = [&](Gfn table, unsigned at) {
        return address_of(table) + vesper_entry_index(address.value, at) * sizeof entry;
    };
    Gfn table = root;
    for (unsigned at = VESPER_ROOT_LEVEL; at > level; at--) {
        if (memory[slot_in(table, at)] == 0) {
            store(slot_in(table, at), entry_to(memory.allocate(), table_flags));
        }
        table = frame_in(memory[slot_in(table, at)]);
    }
    store(slot_in(table, level), entry);
}

bool Engine::runs(Event event, Va address) {
    event.physical = VirtualMemory(memory, frame_in(event.cr3)).translate(address);
    event.linear = event.registers.rip = address;
    Process* process = processes.running(event);
    if (process != nullptr && !includes(view[event.frame()], Access::x)) {
        handle([&] { process->on_execute(event); }, &event);
    }
    return !event.reply.exception;
}

Action Engine::write(Event event, Gfn frame) {
    Action action = Action::allow;
    event.physical = address_of(frame);
    if (!includes(view[frame], Access::w)) {
        handle([&] { action = processes.on_write(event); }, &event);
    }
    if (action == Action::audit) {
        handle([&] { processes.after_write(frame); });
    }
    return action;
}

void Engine::detach() {
    processes.clear();
    modules.clear();
    mirror.commit();
}

} // namespace vesper
