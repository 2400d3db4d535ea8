// The appliance's side of the in-guest agent: installing it, arming and disarming it, keeping its
// tables, and answering for it when it faults.
#pragma once

#include "agent/placed_gate.hpp"
#include "agent/space.hpp"
#include "agent/tables.hpp"
#include "base/descriptors.hpp"
#include "xen/altp2m.hpp"

namespace vesper {

class Agent {
public:
    // Installs the agent in a paused guest, with no way into it yet.
    Agent(const Domain& domain, Altp2m& altp2m, Annex& annex);

    // Readies the gate to run at a site, which the OS is then to open. The guest must be paused.
    GateCode place(GateSite site);
    void unplace();
    const GateSite& site() const { return site_; }

    // Returns false if the host's CPU has no #VE, or the guest's CPUs cannot be told apart.
    bool arm();
    void disarm();
    bool armed() const { return armed_; }

    AgentTables& tables() { return tables_; }

    // The write that an event asks for, if it really is the agent's call.
    std::optional<Journal::Store> forwarded(const Event& event) const;
    void answer(const Event& event, vesper_answer answer);
    // Lets the vCPU take #VE again, after the agent left a fault to us.
    void resume(const Event& event);

    // Gets a vCPU out of a fault in the agent's view. Returns false if it had no business there.
    bool recover(Event& event);

    struct Counters {
        uint64_t walks = 0;
        uint64_t writes = 0;
        uint64_t hooks = 0;
    };
    Counters counters() const;

private:
    vesper_cpu* page_of_vcpu(unsigned vcpu) const;
    const PlacedGate& gate() const { return domain_.journal().gate; }
    void map_descriptors(const std::vector<CpuState>& cpus);

    const Domain& domain_;
    Altp2m& altp2m_;
    Annex& annex_;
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
};

} // namespace vesper
