// One protected guest: its processes, the events that they cause, and attaching and detaching.
#pragma once

#include "agent/agent.hpp"
#include "agent/door_watch.hpp"
#include "guest/auditor.hpp"
#include "guest/processes.hpp"
#include "memory/table_writer.hpp"
#include "os/discovery.hpp"
#include "track/working_set.hpp"
#include "trap/loan.hpp"
#include "xen/monitor.hpp"

namespace vesper {

// Protects a guest for as long as it exists. If the constructor throws, the guest is as it was.
class Session {
public:
    Session(const Domain& domain, GuestMemory& memory, const Policy& policy, Profiles& profiles,
            AlertLog& alerts, bool use_agent, const std::string& state);
    ~Session();
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;

    // Call serve() when this is readable.
    int descriptor() const { return monitor_.descriptor(); }
    void serve();

    // Call about once a second. Throws if protection cannot go on.
    void audit();
    // Pauses the guest, and lists each way in which its real tables and rights differ from what we
    // believe. This is slow.
    std::vector<std::string> verify();

    // Returns once every running process is under it. Pass the same again to have what an expired
    // exception let run judged afresh.
    void reload(const Policy& policy);
    // The guest's own part of it.
    const Policy& policy() const { return processes_.policy(); }

    Counters counters() const;
    std::vector<ProcessStatus> processes() const;
    // Pauses the guest while it reads the upper levels of every page table.
    HugePages huge_pages();
    // Pauses it while it reads every page table, or one process's.
    WorkingSetSample sample_working_set(const WorkingSetRequest& request);
    Hits take_hits() { return enforcer_.take_hits(); }
    Hits take_matches() { return processes_.take_matches(); }

private:
    void settle();
    void settle_processes();
    void wind_down();

    // huge_pages.cpp
    void regain_huge_pages();

    // tracking.cpp
    uint64_t on_track_call(uint64_t call, uint64_t block, Gfn root);
    std::vector<Gfn> live_roots(uint32_t pid) const;

    // gate.cpp
    bool open_gate(Va offered);
    void close_gate();
    void audit_gate();
    void give_up_agent(std::string_view cause);
    bool reaches_for_gate(const Event& event) const;
    bool on_hello(Va page);
    void on_driver_call(Event& event);

    // events.cpp
    void serve_waiting();
    void handle(Event& event);
    void on_access(Event& event);
    void on_execute(Event& event);
    void on_hooked_frame(Event& event);
    void on_table_write(Event& event);
    void on_breakpoint(Event& event);
    void on_call(Event& event);

    // Each of these undoes its own change, so the order is that of attaching, and in reverse that
    // of detaching. The guest is paused for both.
    const Domain& domain_;
    AlertLog& alerts_;
    Counters counters_;
    GuestMemory& memory_;
    std::optional<Domain::Pause> pause_;
    std::unique_ptr<System> system_;
    Monitor monitor_;
    Annex annex_;
    Altp2m altp2m_;
    std::unique_ptr<Agent> agent_;
    Rights rights_;
    Mirror mirror_;
    TableWriter writer_;
    Stepper stepper_;
    Loan loan_;
    Hooks hooks_;
    std::unique_ptr<System::Door> door_;
    Enforcer enforcer_;
    Auditor auditor_;
    Modules modules_;
    DirtyLogs dirty_logs_;
    Processes processes_;
    DoorWatch door_watch_{memory_};
    std::optional<GateDrain> leaving_gate_; // While we wait to give a driver its page back.
    // Each pauses the guest. One more is earned at each audit, up to a burst.
    static constexpr unsigned hello_burst = 32;
    unsigned hellos_left_ = hello_burst;
    std::chrono::steady_clock::time_point next_regain_;
    bool regain_wanted_ = false;
    struct Sampling {
        Sampling(uint32_t token, WorkingSet set) : token(token), set(std::move(set)) {}

        uint32_t token;
        WorkingSet set;
        uint64_t kernel = 0;
        std::chrono::steady_clock::time_point until;
    };
    std::optional<Sampling> sampling_;
    Histogram forwarded_work_;
    bool gate_tried_ = false; // Since a driver last said goodbye.
    bool stopping_ = false;
};

} // namespace vesper
