#pragma once

#include "base/journal.hpp"
#include "vesper/abi.h"
#include "xen/machine.hpp"

namespace vesper {

// The agent, as the routing of events sees it.
class AgentLink {
public:
    virtual ~AgentLink() = default;

    virtual bool is_calling(const Event& event) const = 0;
    // The write that an event asks for, if it is the agent's call and its vCPU is still enrolled.
    virtual std::optional<Journal::Store> forwarded(const Event& event) const = 0;
    virtual void answer(const Event& event, vesper_answer answer) = 0;
    // Lets the vCPU take #VE again, after the agent left a fault to us.
    virtual void resume(const Event& event) = 0;
    // Gets a vCPU out of a fault in the agent's view. Returns false if it had no business there.
    virtual bool recover(Event& event) = 0;
    // Whether an access is one that the gate's page must never have.
    virtual bool reaches_for_gate(const Event& event) const = 0;
    // Whether breakpoints must be reported from every process, because the agent cannot tell which
    // are protected.
    virtual void want_any_space(bool wanted) = 0;
};

} // namespace vesper
