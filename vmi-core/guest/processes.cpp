#include "guest/processes.hpp"

#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "memory/virtual_memory.hpp"

namespace vesper {
namespace {

constexpr size_t unprotected_limit = 1 << 16; // Any more are reported but not counted.

} // namespace

Processes::Processes(const Process::Services& services, Policy policy, Counters& counters,
                     std::string identity_file, const Limits& limits)
    : guest_(services), policy_(std::move(policy)),
      identities_(services.system, services.enforcer, std::move(identity_file)),
      counters_(counters), budget_(std::make_shared<Budget>(services.memory, limits)) {
    guest_.modules.on_withdraw = [this](const Module& module, Interval<uint64_t> pages) {
        for (const auto& [space, process] : processes_) {
            process->on_withdraw(module, pages);
        }
    };
    guest_.modules.check_users = [this](const Module& module) { users_of(module); };
    identities_.set_policy(policy_);
}

std::vector<Process*> Processes::users_of(const Module& module) {
    std::vector<Process*> users;
    for (const auto& [space, process] : processes_) {
        if (process->has_loaded(module)) {
            users.push_back(process.get());
        }
    }
    return users;
}

Process* Processes::find(SpaceId space) const {
    const auto found = processes_.find(space);
    return found == processes_.end() ? nullptr : found->second.get();
}

Process* Processes::running(const Event& event) const {
    return with_root(frame_in(event.cr3));
}

Process* Processes::with_root(Gfn root) const {
    const auto found = by_root_.find(root);
    return found == by_root_.end() ? nullptr : found->second;
}

void Processes::adopt(const ProcessInfo& info, const App* app,
                      const std::function<void(Process&)>& start) {
    ended(info.space); // We may have met it half made, when we attached.
    if (app == nullptr) {
        return;
    }
    matches_[app->name]++;
    const auto account = std::make_shared<Account>(budget_, app->name);
    account->on_limit = [&enforcer = guest_.enforcer, path = info.executable,
                         pid = info.pid](const std::string& words) {
        enforcer.gap(Cause::limit, fmt::format("{} (pid {}) {}", path, pid, words));
    };
    Charge place = account->take(Resource::processes);
    if (!place) {
        do_without(info.space);
        return;
    }
    try {
        auto made = std::make_unique<Process>(guest_, info, *app, account, std::move(place));
        Process& process = *processes_.emplace(info.space, std::move(made)).first->second;
        start(process);
        index_roots(process);
        counters_.processes_started++;
        spdlog::debug("protecting {:?} (pid {}) as {}", info.executable, info.pid, app->name);
    } catch (const GuestFault& fault) {
        ended(info.space);
        do_without(info.space);
        guest_.enforcer.gap(Cause::guest_fault,
                            fmt::format("{} (pid {}) is not protected: {}", info.executable,
                                        info.pid, fault.what()));
    }
}

void Processes::adopt(const ProcessInfo& info, const App* app, Process::Loader loader) {
    adopt(info, app, [&](Process& process) { process.start(loader); });
}

void Processes::do_without(SpaceId space) {
    if (unprotected_.size() < unprotected_limit) {
        unprotected_.insert(space);
    }
}

void Processes::index_roots(Process& process) {
    for (const Gfn root : process.roots()) {
        by_root_[root] = &process;
    }
}

// Each process gets as much as an event does.
void Processes::end_turn(const std::function<void()>& progress) {
    guest_.mirror.commit();
    guest_.memory.trim();
    budget_->restart_work();
    progress();
}

void Processes::adopt_running(const std::function<void()>& progress) {
    std::vector<ProcessInfo> running = guest_.system.processes();
    for (ProcessInfo& process : running) {
        if (!processes_.contains(process.space) && !unprotected_.contains(process.space)) {
            const App* app = identities_.of_running(process);
            adopt(process, app, Process::Loader::done);
            end_turn(progress);
        }
    }
    identities_.prune(running);
}

void Processes::review(const std::function<void()>& progress) {
    std::vector<ProcessInfo> running = guest_.system.processes();
    for (ProcessInfo& process : running) {
        const bool known =
            processes_.contains(process.space) || unprotected_.contains(process.space);
        if (const App* app = known ? nullptr : identities_.of_overlooked(process)) {
            guest_.enforcer.gap(
                Cause::identity,
                fmt::format("{} (pid {}) was not protected until now, when the guest showed that a "
                            "path of the app {:?} is a link to it",
                            process.executable, process.pid, app->name));
            adopt(process, app, Process::Loader::done);
        }
        end_turn(progress);
    }
    identities_.prune(running);
}

void Processes::reload(Policy policy, const std::function<void()>& progress) {
    const Policy old = std::exchange(policy_, std::move(policy));
    identities_.set_policy(policy_);
    // First, so that none is left with the old rules if the guest's memory fails us.
    std::vector<std::pair<ProcessInfo, const App*>> leaving;
    for (const auto& [space, process] : processes_) {
        ProcessInfo info = process->info();
        const std::string& old_name = process->app().name;
        const App* app = identities_.look_up(info);
        if (app == nullptr || !process->follow(*app)) {
            leaving.emplace_back(std::move(info), app);
        } else if (app->name != old_name) {
            matches_[app->name]++;
        }
    }
    for (const auto& [process, app] : leaving) {
        ended(process.space);
    }
    unprotected_.clear();
    end_turn(progress);
    for (const auto& [space, process] : processes_) {
        process->forget_verdicts();
        end_turn(progress);
    }
    for (const auto& [process, app] : leaving) {
        adopt(process, app, Process::Loader::done);
        end_turn(progress);
    }
    adopt_running(progress);
    guest_.modules.forget_unused();
}

void Processes::clear() {
    by_root_.clear();
    processes_.clear();
    unprotected_.clear();
}

void Processes::started(const ProcessInfo& process) {
    ProcessInfo info = process;
    const App* app = identities_.of_new(info);
    adopt(info, app, Process::Loader::at_work);
}

void Processes::forked(SpaceId parent, const ProcessInfo& child) {
    if (const Process* process = parent != child.space ? find(parent) : nullptr) {
        ProcessInfo info = process->info();
        std::tie(info.space, info.pid, info.parent) =
            std::tie(child.space, child.pid, child.parent);
        adopt(info, &process->app(), [&](Process& fork) { fork.start_as_fork_of(*process); });
    }
}

void Processes::ended(SpaceId space) {
    unprotected_.erase(space);
    if (const auto entry = processes_.extract(space)) {
        for (const Gfn root : entry.mapped()->roots()) {
            by_root_.erase(root);
        }
        guest_.enforcer.write_summaries();
    }
}

void Processes::roots_moved() {
    by_root_.clear();
    for (const auto& [space, process] : processes_) {
        try {
            process->watch_roots();
        } catch (const GuestFault& fault) { // The others must still be found by their roots.
            guest_.enforcer.gap(Cause::guest_fault, fault.what());
        }
        index_roots(*process);
    }
}

void Processes::may_execute(SpaceId space, Range range) {
    if (Process* process = find(space)) {
        process->may_execute(range);
    }
}

void Processes::making_executable(SpaceId space, Range range) {
    if (Process* process = find(space)) {
        process->making_executable(range);
    }
}

bool Processes::release_if_idle(Gfn frame) {
    return std::ranges::any_of(
        processes_, [&](const auto& entry) { return entry.second->release_if_idle(frame); });
}

void Processes::mapping_code(SpaceId space, const Region& region) {
    if (Process* process = find(space); process != nullptr && region.executable) {
        process->mapping_code(region);
    }
}

void Processes::reprotecting(SpaceId space, Range range, bool writable) {
    if (Process* process = find(space)) {
        process->reprotecting(range, writable);
    }
}

// A process can be reached a little before we hear that it has started, so one that we do not know
// is looked up in the policy.
Action Processes::decide_remote(const Event& event, SpaceId target, Act act) {
    act.source = guest_.system.current(event);
    if (!target || act.source->space == target) {
        return Action::allow;
    }
    const Process* process = find(target);
    ProcessInfo info = process != nullptr ? process->info() : guest_.system.describe(target);
    const App* app = process != nullptr ? &process->app() : identities_.look_up(info);
    if (app == nullptr) {
        return Action::allow;
    }
    act.by_parent = is_parent(guest_.system, *act.source, target);
    return guest_.enforcer.decide(*app, info, act);
}

Action Processes::writing(const Event& event, SpaceId target, Range range) {
    Process* process = find(target);
    auto patch = process != nullptr ? process->write_to_marks(event, range) : std::nullopt;

    Act remote = patch.value_or(
        Act{.memory = Memory::any, .target = {.address = range.begin}, .size = range.size()});
    remote.kind = Act::Kind::write_remote;
    // Without all of its marks, we cannot say that a write misses its code.
    remote.spills = remote.spills || process == nullptr || process->degraded();
    const Action action = decide_remote(event, target, remote);
    if (action >= Action::block || !patch) {
        return action;
    }
    process->name_source(*patch, event);
    return guest_.enforcer.decide(process->app(), process->info(), *patch);
}

Action Processes::intruding(const Event& event, SpaceId target, Act::Kind kind) {
    Act act;
    act.kind = kind;
    act.memory = kind == Act::Kind::set_registers ? Memory::registers : Memory::any;
    return decide_remote(event, target, act);
}

Action Processes::on_write(Event& event) {
    Action action = Action::allow;
    if (const auto owner = guest_.modules.owner_of(event.frame())) {
        action = on_module_write(event, *owner);
    }
    for (const auto& [space, process] : processes_) {
        action = std::max(action, process->on_write(event));
    }
    return action;
}

void Processes::after_write(Gfn frame) {
    for (const auto& [space, process] : processes_) {
        process->after_write(frame);
    }
}

Action Processes::on_module_write(const Event& event, const Modules::Owner& owner) {
    Module& module = *owner.module;
    const std::vector<Process*> users = users_of(module);
    // Usually the guest has evicted the page and is using the frame for something else. The file is
    // certain to exist, and safe to ask about, only while someone has it loaded.
    if (!users.empty() && guest_.system.frame_of_page(module.file, owner.page) == event.frame()) {
        if (owner.page * page_size + event.physical.value % page_size >= module.file.size) {
            return Action::audit; // Writeback clears what lies past the end of a file.
        }
        module.rewritten.insert(owner.page);
        for (Process* process : users) {
            process->on_file_write(module, owner.page, event);
        }
    }
    if (!users.empty()) {
        guest_.modules.keep_digest(module, owner.page);
    }
    guest_.modules.withdraw(module, owner.page);
    return Action::allow;
}

void Processes::settle() {
    bool exposed = false;
    counters_.processes_degraded = unprotected_.size();
    for (const auto& [space, process] : processes_) {
        if (process->dirty_log() != nullptr && !process->dirty_log()->kept()) {
            process->keep_dirty_log(nullptr); // Its tables are then free for others.
        }
        exposed = exposed || process->exposed();
        counters_.processes_degraded += process->degraded() ? 1 : 0;
    }
    guest_.memory.trim();
    budget_->restart_work();
    guest_.system.watch_pinning(exposed);
}

} // namespace vesper
