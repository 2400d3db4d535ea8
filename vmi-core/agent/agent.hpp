// The appliance's side of the in-guest agent: installing it, arming and disarming it, keeping its
// tables, and answering for it when it faults.
#pragma once

#include <set>

#include "agent/space.hpp"
#include "agent/tables.hpp"
#include "base/descriptors.hpp"
#include "xen/altp2m.hpp"

namespace vesper {

class Agent {
public:
    // Installs the agent in a paused guest, with no way into it yet.
    Agent(const Domain& domain, Altp2m& altp2m, Annex& annex, PhysicalMemory& memory);

    // Readies the gate to run at a site, which the OS is then to open. The guest must be paused.
    GateCode place(GateSite site);
    void unplace();
    const GateSite& site() const { return site_; }

    // Returns false if the host's CPU has no #VE, or the guest's CPUs cannot be told apart.
    bool arm();
    void disarm();
    bool armed() const { return armed_; }
    // After disarming and removing the hooks: whether every vCPU has since been seen to be clear
    // of the gate, so that it can be unmapped. The guest must be paused.
    // Without `patient`, it is enough for one that keeps interrupts off to be outside the agent.
    bool drained(bool patient);

    AgentTables& tables() { return tables_; }

    struct Forwarded {
        Gpa entry;
        uint64_t before;
        uint64_t after;
    };
    // The write that an event asks for, if it really is the agent's call.
    std::optional<Forwarded> forwarded(const Event& event) const;
    void answer(const Event& event, vesper_answer answer);
    // Lets the vCPU take #VE again, after the agent left a fault to us.
    void resume(const Event& event);

    // Gets a vCPU out of a fault in the agent's view. Returns false if it had no business there.
    bool recover(Event& event);

    bool is_trap(const Event& event) const;
    // The agent stopped for us. If that was for a hook, makes the event look like a breakpoint
    // there and returns true.
    bool unwrap_trap(Event& event) const;

    struct Counters {
        uint64_t walks = 0;
        uint64_t writes = 0;
        uint64_t hooks = 0;
    };
    Counters counters() const;

private:
    vesper_cpu* page_of_vcpu(unsigned vcpu) const;
    bool inside(Va rip) const;
    void map_descriptors(const std::vector<CpuState>& cpus);

    const Domain& domain_;
    Altp2m& altp2m_;
    Annex& annex_;
    PhysicalMemory& memory_;
    GateSite site_;
    View& view_;
    AgentTables tables_;
    Annex::Block code_;
    Annex::Block cpus_;
    AgentSpace space_;
    std::map<Va, Page*> descriptor_pages_;
    vesper_image image_{};
    bool armed_ = false;
    std::map<unsigned, unsigned> page_numbers_; // By vCPU.
    std::set<unsigned> drained_;
};

} // namespace vesper
