#include "engine/identities.hpp"

#include "base/error.hpp"

namespace vesper {
namespace {

// How many of the policy's paths are looked up again. Each takes a few thousand instructions.
constexpr size_t lookups_per_exec = 4;
constexpr size_t lookups_per_tick = 16;
constexpr size_t reported_limit = 4096;

} // namespace

void Identities::set_policy(const Policy& policy) {
    policy_ = &policy;
    paths_.reset(policy);
    if (!paths_.empty() && os_.needs_newer_profile()) {
        enforcer_.report_degraded(
            Cause::identity,
            "its profile lacks what it takes to follow links, mounts and scripts, so programs are "
            "known only by the path that started them; import the original profile again");
    }
}

// A process may reach its program in several execs, and then the last does not tell the whole
// story.
void Identities::inherit(ProcessInfo& process) const {
    const ProcessInfo* before = store_.latest(process.pid);
    // The first line of a script may name a program such as env, which runs the real interpreter.
    if (before != nullptr && !before->script.empty() &&
        std::ranges::count(os_.first_arguments(process.space), before->started_as) > 0) {
        process.script.add(before->script);
        process.started_as = before->started_as;
    }
    // A program that starts itself again may have no other way to say which it is.
    for (const ProcessInfo* origin : {before, store_.latest(process.parent)}) {
        if (origin != nullptr && origin->program.file == process.program.file &&
            os_.names_open_file(process.started_as)) {
            process.program.add(origin->program);
            process.program.add_alias(origin->executable);
        }
    }
}

const App* Identities::of_new(ProcessInfo& process) {
    inherit(process);
    paths_.refresh(lookups_per_exec);
    paths_.learn(process);
    const App* app = conclude(process);
    if (!process.executable.empty()) {
        store_.add(process, app != nullptr);
    }
    return app;
}

const App* Identities::of_running(ProcessInfo& process) {
    const ProcessInfo* known = store_.find(process);
    if (known != nullptr && known->pid == process.pid) {
        return look_up(process);
    }
    bool recalled = false;
    try {
        recalled = os_.recall_start(process);
    } catch (const GuestFault&) { // NOLINT(bugprone-empty-catch): it is reported below.
    }
    if (known != nullptr) {
        return look_up(process);
    }
    const App* app = conclude(process);
    if (recalled && !process.executable.empty()) {
        store_.add(process, false);
    } else if (app == nullptr && !paths_.empty()) {
        report_doubt(process, process.image,
                     "how it was started can no longer be read, so it may be running a script or a "
                     "link that the policy names");
    }
    return app;
}

// A pause may catch a process half way through its exec or fork, and that one has missed nothing.
const App* Identities::of_overlooked(ProcessInfo& process) const {
    const ProcessInfo* known = store_.find(process);
    return known != nullptr && policy_->app_for(*known) == nullptr ? look_up(process) : nullptr;
}

const App* Identities::look_up(ProcessInfo& process) const {
    if (const ProcessInfo* known = store_.find(process)) {
        // It keeps the name that it started with, wherever its file is now.
        const std::string now = std::exchange(process.executable, known->executable);
        if (now != known->executable) {
            process.program.add_path(now);
        }
        process.started_as = known->started_as;
        process.program.add(known->program);
        process.script.add(known->script);
    }
    paths_.add_aliases(process);
    return policy_->app_for(process);
}

const App* Identities::conclude(ProcessInfo& process) {
    paths_.add_aliases(process);
    for (auto* names : {&process.program.paths, &process.program.aliases}) {
        std::erase(*names, process.executable);
    }
    const App* app = policy_->app_for(process);
    if (process.executable.empty()) {
        report_doubt(process, process.image, "its path is paged out");
    }
    check_names(process, process.executable, process.program, app != nullptr);
    if (!process.script.paths.empty()) {
        check_names(process, process.script.paths[0], process.script, app != nullptr);
    }
    return app;
}

void Identities::check_names(const ProcessInfo& process, const std::string& path,
                             const FileNames& names, bool has_app) {
    if (names.incomplete && !paths_.empty()) {
        report_doubt(process, names.file,
                     fmt::format("{} is past the limit of names for one file", path));
    } else if (const auto link = has_app ? std::nullopt : paths_.may_name(path, names)) {
        report_doubt(process, names.file,
                     fmt::format("{} may have a link at {}, which the guest's kernel does not have "
                                 "in memory; name its own path in the policy too",
                                 path, *link));
    }
}

void Identities::report_doubt(const ProcessInfo& process, uint64_t subject, std::string_view why) {
    if (reported_.size() == reported_limit) {
        reported_.clear();
    }
    if (reported_.insert(subject).second) {
        enforcer_.report_degraded(
            Cause::identity,
            fmt::format("{} (pid {}) cannot be identified: {}",
                        process.executable.empty() ? "a process" : process.executable, process.pid,
                        why));
    }
}

bool Identities::tick() {
    paths_.refresh(lookups_per_tick);
    store_.flush();
    if (const std::string failure = store_.take_failure(); !failure.empty()) {
        enforcer_.report_degraded(
            Cause::identity, "processes may lose their apps when vesperd restarts: " + failure);
    }
    return paths_.take_news() || store_.wants_pruning();
}

void Identities::prune(const std::vector<ProcessInfo>& running) {
    store_.prune(running, paths_.all());
}

} // namespace vesper
