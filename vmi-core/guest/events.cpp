// Where each event goes.
#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "guest/session.hpp"
#include "memory/virtual_memory.hpp"
#include "trap/faults.hpp"
#include "vesper/hello.h"
#include "xen/stopwatch.hpp"

namespace vesper {

void Session::serve_waiting() {
    monitor_.serve([this](Event& event) {
        const auto [forwarded, start] = std::pair(counters_.forwarded, InXen::own_ticks());
        handle(event);
        if (counters_.forwarded != forwarded) {
            forwarded_work_.add(InXen::own_ticks() - start);
        }
    });
    memory_.trim();
}

void Session::handle(Event& event) {
    counters_.exits++;
    spdlog::trace("vCPU {} view {}: event {} at {:#x}, access {} to {:#x} ({:#x}){}", event.vcpu,
                  event.view, int(event.kind), event.registers.rip.value, int(event.attempted),
                  event.physical.value, event.linear.value_or(Va{}).value,
                  event.by_walker ? " by the walker" : "");
    try {
        if (event.kind == Event::Kind::access) {
            on_access(event);
        } else if (event.kind == Event::Kind::breakpoint) {
            on_breakpoint(event);
        } else if (event.kind == Event::Kind::call) {
            on_call(event);
        }
    } catch (const GuestFault& fault) {
        enforcer_.gap(Cause::guest_fault, fault.what());
    }
    if (event.reply.drop_write) {
        dirty_logs_.miss_all(); // Xen's emulator sets dirty bits itself.
    }
    stepper_.settle(event);
    loan_.settle(event);
    mirror_.commit();
    enforcer_.finish(&event);
    settle_processes();
}

void Session::on_access(Event& event) {
    // A store to a table is the one fault that is too common to ask Xen about.
    const bool expected = event.view == VESPER_GUEST_VIEW && includes(event.attempted, Access::w) &&
                          mirror_.watches(event.frame());
    if (!expected && auditor_.mend(event.frame())) {
        if (agent_ && event.view != VESPER_AGENT_VIEW) {
            agent_->resume(event);
        }
        return;
    }
    if (agent_ && event.view == VESPER_AGENT_VIEW) {
        if (!agent_->recover(event)) {
            event.reply.exception = invalid_opcode; // As VMFUNC raises for a hidden view.
            if (!event.user_mode) {
                enforcer_.gap(Cause::kernel,
                              "the guest's kernel entered the agent's view, and was put out");
            }
        }
        return;
    }
    if (agent_) {
        agent_->resume(event);
    }
    const Gfn frame = event.frame();
    if (annex_.extent().contains(frame) || reaches_for_gate(event)) {
        enforcer_.gap(Cause::kernel,
                      "the guest's kernel reached for Vesper's own memory, and was refused");
        event.reply.exception = general_protection;
    } else if (includes(event.attempted, Access::x)) {
        on_execute(event);
    } else if (includes(rights_.allowed(frame), event.attempted)) {
        // Only a lease's default stood in the way, or a right that has since come back.
        if (stepper_.stepping(event)) {
            stepper_.step(event, frame, event.attempted);
        } else if (loan_.covers(event)) {
            loan_.allow_write(event);
        }
    } else if (hooks_.shadows(frame)) {
        on_hooked_frame(event);
    } else if (!includes(event.attempted, Access::w)) {
        // A read can only be of a table that another vCPU is stepping on. It will try again.
    } else if (mirror_.watches(frame)) {
        on_table_write(event);
    } else if (const Action action = processes_.on_write(event); action == Action::audit) {
        stepper_.step(event, frame, Access::w, [this, frame] { processes_.after_write(frame); });
    } else {
        event.reply.drop_write = action != Action::allow;
    }
}

void Session::on_execute(Event& event) {
    const Gfn frame = event.frame();
    Process* process = event.user_mode ? processes_.running(event) : nullptr;
    if (process != nullptr && process->on_execute(event)) {
        return;
    }
    if (processes_.release_if_idle(frame)) {
        return;
    }
    // The frame is denied for someone else's sake, if at all.
    const bool allowed = includes(rights_.allowed(frame), Access::x);
    if (!stepper_.stepping(event)) {
        if (allowed && !(loan_.covers(event) && event.user_mode)) {
            return;
        }
        // A loan is of the whole frame, so not to a process that must not run it at another
        // address.
        if (event.user_mode && (process == nullptr || !process->denies_execution(frame)) &&
            loan_.lend(event, frame,
                       process != nullptr ? process->info().space.value : Loan::unprotected)) {
            return;
        }
    }
    stepper_.step(event, frame, Access::x);
}

void Session::on_hooked_frame(Event& event) {
    const Va rip = event.registers.rip;
    const auto code = VirtualMemory(memory_, frame_in(event.cr3)).find(rip);
    const bool can_borrow = event.attempted == Access::r && !event.user_mode &&
                            !stepper_.stepping(event) && code &&
                            rights_.allowed(frame_of(*code)) == Access::rwx &&
                            page_of(rip) == page_of(rip + longest_instruction);
    if (!can_borrow || !loan_.lend(event, frame_of(*code), Loan::kernel)) {
        hooks_.handle_access(event);
    }
}

void Session::on_table_write(Event& event) {
    switch (writer_.write(event)) {
    case TableWriter::Outcome::walker:
        counters_.walker++;
        break;
    case TableWriter::Outcome::irrelevant:
        counters_.irrelevant++;
        break;
    case TableWriter::Outcome::relevant:
        counters_.relevant++;
        break;
    case TableWriter::Outcome::unknown:
        counters_.stepped++;
        if (stepper_.available(event)) {
            // No other vCPU may walk the table until we have seen what the instruction left in it.
            const Gfn table = event.frame();
            const auto hold = std::make_shared<Rights::Hold>(rights_.deny(table, Access::rw));
            stepper_.step(event, table, Access::w, [this, table, hold] { mirror_.resync(table); });
        }
        break;
    }
}

void Session::on_breakpoint(Event& event) {
    if (const Journal& journal = domain_.journal();
        is_trap(journal.gate, event) && !unwrap_trap(journal, memory_, event)) {
        return;
    }
    if (hooks_.handle_breakpoint(event)) {
        counters_.hooks++;
    } else {
        event.reply.pass_breakpoint = true;
    }
}

void Session::on_call(Event& event) {
    if (event.registers.gpr[r8] == VESPER_CALL_MAGIC && !event.user_mode &&
        !(agent_ && event.view == VESPER_AGENT_VIEW)) {
        on_driver_call(event);
        return;
    }
    const auto write = agent_ ? agent_->forwarded(event) : std::nullopt;
    if (!(agent_ && agent_->is_calling(event))) {
        enforcer_.gap(Cause::kernel,
                      "the guest's kernel forged a call of the agent's, and was refused");
    } else if (write && mirror_.watches(frame_of(write->entry))) {
        counters_.forwarded++;
        const auto outcome = mirror_.store(domain_.journal(), *write);
        agent_->answer(event, outcome == Mirror::Outcome::raced ? VESPER_RACED : VESPER_STORED);
    }
}

} // namespace vesper
