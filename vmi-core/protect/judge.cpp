#include "protect/judge.hpp"

#include <fnmatch.h>

namespace vesper {
namespace {

Action judge_execution(const App& app, const Act& act) {
    const bool permitted =
        act.memory == Memory::module_code || (app.jit && act.memory == Memory::private_memory);
    return permitted ? Action::allow : app.action(Protection::exploit);
}

Action judge_patch(const App& app, const Act& act) {
    const Action action = app.action(Protection::hooks);
    if (act.memory != Memory::module_code && act.memory != Memory::import_table) {
        return Action::allow;
    }
    if (act.kind == Act::Kind::write_file) {
        // The write is another program's data on its way to disk. The page stops being code.
        return std::min(action, Action::audit);
    }
    return action == Action::block && !act.can_be_dropped ? Action::kill : action;
}

template <class T>
bool admits(const std::vector<T>& allowed, T value) {
    return allowed.empty() || std::ranges::count(allowed, value) > 0;
}

bool admits(const std::vector<PathPattern>& allowed, const std::string& path) {
    if (allowed.empty()) {
        return true;
    }
    const SplitPath names(path);
    return std::ranges::any_of(allowed, [&](const PathPattern& one) { return one.matches(names); });
}

// A file is known by any of its real paths.
bool admits(const std::vector<PathPattern>& allowed, const std::string& path,
            const std::vector<std::string>& other_paths) {
    return admits(allowed, path) || std::ranges::any_of(other_paths, [&](const std::string& other) {
               return admits(allowed, other);
           });
}

bool source_fits(const Exemption& exemption, const Act& act) {
    const Exemption::Source& source = exemption.source;
    const bool names_process = !source.processes.empty() || source.parent;
    if (act.suspects) {
        // Nobody saw who made it. A module must at least be there, and a process leaves no trace,
        // so then only the target can vouch for the change.
        const auto is_named = [&](const std::string& path) { return admits(source.modules, path); };
        return (!names_process || exemption.target.names_places()) &&
               (source.modules.empty() || std::ranges::any_of(*act.suspects, is_named));
    }
    return admits(source.modules, act.writer().module, act.writer().other_paths) &&
           (act.source ? admits(source.processes, act.source->executable, act.source->program.paths)
                       : source.processes.empty()) &&
           (act.by_parent || !source.parent);
}

bool target_fits(const Exemption::Target& target, const Act& act) {
    const bool anywhere = target.modules.empty() && target.memory.empty() && !target.names_places();
    const bool located = !act.spills && act.kind <= Act::Kind::write_remote;
    if ((!located && !anywhere) ||
        !admits(target.modules, act.target.module, act.target.other_paths) ||
        !admits(target.memory, act.memory)) {
        return false;
    }
    const auto ends_within = [&](uint64_t distance) {
        return act.size != 0 && act.size <= target.max_bytes &&
               distance <= target.max_bytes - act.size;
    };
    if (!target.names_places()) {
        return target.max_bytes == 0 || ends_within(0);
    }
    const auto is_named = [&](const std::string& glob) {
        return std::ranges::any_of(act.target.symbols, [&](const std::string& symbol) {
            return fnmatch(glob.c_str(), symbol.c_str(), FNM_NOESCAPE) == 0;
        });
    };
    // The next slot is another import's, however many bytes are allowed.
    const uint64_t slot = act.target.wide ? 8 : 4;
    const bool by_name = act.memory == Memory::import_table
                             ? act.size <= slot - act.target.symbol_offset &&
                                   std::ranges::any_of(target.imports, is_named)
                             : std::ranges::any_of(target.exports, is_named);
    return (by_name && ends_within(act.target.symbol_offset)) ||
           std::ranges::any_of(target.offsets, [&](uint64_t start) {
               return start <= act.target.offset && ends_within(act.target.offset - start);
           });
}

} // namespace

Ruling judge(const App& app, const Act& act, WallTime now) {
    const Protection protection = protection_against(act.kind);
    const Action action = protection == Protection::exploit ? judge_execution(app, act)
                          : protection == Protection::hooks ? judge_patch(app, act)
                                                            : app.action(protection);
    if (action != Action::allow) {
        for (const auto& exemption : app.exemptions) {
            if (exemption->protection == protection && !exemption->expired(now) &&
                admits(exemption->acts, act.kind) && target_fits(exemption->target, act) &&
                source_fits(*exemption, act)) {
                return {{protection, Action::allow}, exemption.get()};
            }
        }
    }
    return {{protection, action}};
}

std::vector<Act> with_consequences(const Act& act) {
    std::vector acts = {act};
    if (act.kind == Act::Kind::write_remote && act.memory != Memory::any) {
        acts.push_back(act);
        acts.back().kind = Act::Kind::write;
    }
    return acts;
}

} // namespace vesper
