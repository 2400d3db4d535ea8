#include "trap/pending_replies.hpp"

#include "memory/virtual_memory.hpp"
#include "vesper/paging.h"

namespace vesper {
namespace {

bool is_due(const PendingReply& pending) {
    return pending.rip && pending.closed == 0;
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

bool record_reply(Journal& journal, PendingReply pending) {
    auto slot = std::ranges::find_if(journal.pending_replies, [&](const PendingReply& other) {
        return is_due(other) && other.rip == pending.rip && other.rsp == pending.rsp;
    });
    if (slot == journal.pending_replies.end()) {
        slot = std::ranges::find_if(journal.pending_replies, [&](const PendingReply& other) {
            return !other.rip || (other.closed != 0 && other.closed <= journal.answered);
        });
    }
    if (slot == journal.pending_replies.end()) {
        return false;
    }
    const Va rip = pending.rip;
    pending.rip = Va{};
    pending.opened = journal.begun;
    pending.closed = 0;
    note(slot->rip, Va{});
    *slot = pending;
    note(slot->rip, rip);
    return true;
}

bool complete_reply(Journal& journal, Event& event) {
    Registers& cpu = event.registers;
    const auto pending =
        std::ranges::find_if(journal.pending_replies, [&](const PendingReply& other) {
            return is_due(other) && other.rip == cpu.rip && other.rsp == cpu.gpr[rsp];
        });
    if (event.user_mode || pending == journal.pending_replies.end()) {
        return false;
    }
    cpu.rip = pending->next_rip;
    cpu.gpr[rsp] = pending->next_rsp;
    cpu.rflags = pending->rflags != 0 ? pending->rflags : cpu.rflags;
    if (pending->gpr < cpu.gpr.size()) {
        cpu.gpr[pending->gpr] = pending->value;
    }
    note(pending->closed, journal.begun);
    return true;
}

bool has_pending_replies(const Journal& journal) {
    return std::ranges::any_of(journal.pending_replies, is_due);
}

void discard_pending_replies(Journal& journal) {
    for (PendingReply& pending : journal.pending_replies) {
        note(pending.rip, Va{});
    }
}

std::optional<Journal::Store> inherit_pending_replies(Journal& journal, PhysicalMemory& memory) {
    for (PendingReply& pending : journal.pending_replies) {
        if (pending.opened > journal.answered) {
            note(pending.rip, Va{});
        } else if (pending.closed > journal.answered) {
            note(pending.closed, 0);
        }
    }
    note(journal.begun, journal.answered);
    const Journal::Store& store = journal.store;
    if (store.event <= journal.answered || !was_made(store, memory)) {
        return std::nullopt;
    }
    if (store.completion.rip) {
        record_reply(journal, store.completion);
    }
    return store;
}

} // namespace vesper
