#include "trap/debts.hpp"

#include "memory/virtual_memory.hpp"
#include "vesper/paging.h"

namespace vesper {
namespace {

bool is_due(const Debt& debt) {
    return debt.rip && debt.closed == 0;
}

bool was_made(const Journal::Store& store, PhysicalMemory& memory) {
    if (store.state != Journal::Store::State::trying) {
        return store.state == Journal::Store::State::made;
    }
    // Other vCPUs may have walked the entry since.
    const auto* table = reinterpret_cast<const uint64_t*>(memory.find(frame_of(store.entry)));
    const uint64_t now =
        table != nullptr ? load_entry(table[store.entry.value % page_size / sizeof now]) : 0;
    return table != nullptr && now != store.before &&
           (now | VESPER_ACCESSED | VESPER_DIRTY) == (store.after | VESPER_ACCESSED | VESPER_DIRTY);
}

} // namespace

bool incur(Journal& journal, Debt debt) {
    auto slot = std::ranges::find_if(journal.debts, [&](const Debt& other) {
        return is_due(other) && other.rip == debt.rip && other.rsp == debt.rsp;
    });
    if (slot == journal.debts.end()) {
        slot = std::ranges::find_if(journal.debts, [&](const Debt& other) {
            return !other.rip || (other.closed != 0 && other.closed <= journal.answered);
        });
    }
    if (slot == journal.debts.end()) {
        return false;
    }
    const Va rip = debt.rip;
    debt.rip = Va{};
    debt.opened = journal.begun;
    debt.closed = 0;
    note(slot->rip, Va{});
    *slot = debt;
    note(slot->rip, rip);
    return true;
}

bool pay(Journal& journal, Event& event) {
    Registers& cpu = event.registers;
    const auto debt = std::ranges::find_if(journal.debts, [&](const Debt& other) {
        return is_due(other) && other.rip == cpu.rip && other.rsp == cpu.gpr[rsp];
    });
    if (event.user_mode || debt == journal.debts.end()) {
        return false;
    }
    cpu.rip = debt->next_rip;
    cpu.gpr[rsp] = debt->next_rsp;
    cpu.rflags = debt->rflags != 0 ? debt->rflags : cpu.rflags;
    if (debt->gpr < cpu.gpr.size()) {
        cpu.gpr[debt->gpr] = debt->value;
    }
    note(debt->closed, journal.begun);
    return true;
}

bool in_debt(const Journal& journal) {
    return std::ranges::any_of(journal.debts, is_due);
}

void write_off(Journal& journal) {
    for (Debt& debt : journal.debts) {
        note(debt.rip, Va{});
    }
}

std::optional<Journal::Store> inherit_debts(Journal& journal, PhysicalMemory& memory) {
    for (Debt& debt : journal.debts) {
        if (debt.opened > journal.answered) {
            note(debt.rip, Va{});
        } else if (debt.closed > journal.answered) {
            note(debt.closed, 0);
        }
    }
    note(journal.begun, journal.answered);
    const Journal::Store& store = journal.store;
    if (store.event <= journal.answered || !was_made(store, memory)) {
        return std::nullopt;
    }
    if (store.completion.rip) {
        incur(journal, store.completion);
    }
    return store;
}

} // namespace vesper
