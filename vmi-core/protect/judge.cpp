#include "protect/judge.hpp"

namespace vesper {
namespace {

Verdict judge_execution(const App& app, const Act& act) {
    const bool permitted =
        act.memory == Memory::module_code || (app.jit && act.memory == Memory::private_memory);
    return {Protection::exploit, permitted ? Action::allow : app.action(Protection::exploit)};
}

Verdict judge_patch(const App& app, const Act& act) {
    Action action = app.action(Protection::hooks);
    if (act.memory != Memory::module_code && act.memory != Memory::import_table) {
        action = Action::allow;
    } else if (act.kind == Act::Kind::write_file) {
        // The write is another program's data on its way to disk. The page stops being code.
        action = std::min(action, Action::audit);
    } else if (action == Action::block && !act.can_be_dropped) {
        action = Action::kill;
    }
    return {Protection::hooks, action};
}

} // namespace

Verdict judge(const App& app, const Act& act) {
    switch (act.kind) {
    case Act::Kind::execute:
        return judge_execution(app, act);
    case Act::Kind::write_remote:
    case Act::Kind::set_registers:
    case Act::Kind::start_thread:
    case Act::Kind::queue_apc:
    case Act::Kind::map_section:
        return {Protection::injection, app.action(Protection::injection)};
    default:
        return judge_patch(app, act);
    }
}

} // namespace vesper
