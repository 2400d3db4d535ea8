#pragma once

#include <unordered_set>

#include "guest/identities.hpp"
#include "guest/process.hpp"
#include "report/counters.hpp"

namespace vesper {

// The protected processes of one guest, kept in step with what its kernel does.
class Processes final : public Activity {
public:
    // `identity_file` is as for Identities.
    Processes(const Process::Services& services, Policy policy, Counters& counters,
              std::string identity_file, const Limits& limits = {});
    Processes(const Processes&) = delete;
    Processes& operator=(const Processes&) = delete;

    void adopt_running(const std::function<void()>& progress);
    // Call about once a second. If it returns true, pause the guest and call review().
    bool tick() { return identities_.tick(); }
    // Protects the processes that the policy has turned out to name.
    void review(const std::function<void()>& progress);
    // Puts every running process under a new policy. The guest must be paused.
    void reload(Policy policy, const std::function<void()>& progress);
    const Policy& policy() const { return policy_; }
    void clear();
    size_t size() const { return processes_.size(); }
    // How many processes each app has matched since this was last called, by its name.
    Hits take_matches() { return std::exchange(matches_, {}); }
    const Budget& budget() const { return *budget_; }

    Process* running(const Event& event) const;
    Process* with_root(Gfn root) const;
    const std::unordered_map<SpaceId, std::unique_ptr<Process>>& all() const { return processes_; }

    // What to do with a write to a frame that is neither a table nor hooked. `allow` means that it
    // is to be tried again, as when the frame is no longer guarded, and `audit` that this one write
    // may go through its guard.
    Action on_write(Event& event);
    // Such a write has gone through.
    void after_write(Gfn frame);
    // Returns true if some process has just given up a denial that it no longer needed.
    bool release_if_idle(Gfn frame);

    void started(const ProcessInfo& process) override;
    void forked(SpaceId parent, const ProcessInfo& child) override;
    void ended(SpaceId space) override;
    void roots_moved() override;
    void may_execute(SpaceId space, Range range) override;
    void making_executable(SpaceId space, Range range) override;
    void mapping_code(SpaceId space, const Region& region) override;
    void reprotecting(SpaceId space, Range range, bool writable) override;
    bool retiming(const File& file, uint64_t modified, bool in_future) override {
        return guest_.modules.retime(file, modified, in_future);
    }
    void changing(const File& file) override { guest_.modules.distrust(file); }
    Action writing(const Event& event, SpaceId target, Range range) override;
    Action intruding(const Event& event, SpaceId target, Act::Kind kind) override;

    // Call at the end of every event.
    void settle();

private:
    Process* find(SpaceId space) const;
    void adopt(const ProcessInfo& info, const App* app, const std::function<void(Process&)>& start);
    void adopt(const ProcessInfo& info, const App* app, Process::Loader loader);
    void end_turn(const std::function<void()>& progress);
    void do_without(SpaceId space);
    void index_roots(Process& process);
    Action decide_remote(const Event& event, SpaceId target, Act act);
    std::vector<Process*> users_of(const Module& module);
    Action on_module_write(const Event& event, const Modules::Owner& owner);

    Process::Services guest_;
    Policy policy_; // The guest's own part.
    Identities identities_;
    Counters& counters_;
    Hits matches_;
    std::shared_ptr<Budget> budget_;
    std::unordered_map<SpaceId, std::unique_ptr<Process>> processes_;
    std::unordered_map<Gfn, Process*> by_root_;
    std::unordered_set<SpaceId> unprotected_; // Though the policy names them.
};

} // namespace vesper
