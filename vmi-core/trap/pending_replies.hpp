// Threads of the guest's kernel that cannot go on without us. They are in the journal, so that
// the next worker can give them their registers.
#pragma once

#include "base/journal.hpp"
#include "xen/machine.hpp"

namespace vesper {

// Returns false if the journal has no room. The record is void unless the current event is
// answered.
bool record_reply(Journal& journal, PendingReply pending);
// Sets the event's registers and returns true, if a reply is pending for it.
bool complete_reply(Journal& journal, Event& event);
bool has_pending_replies(const Journal& journal);
void discard_pending_replies(Journal& journal);

// After a predecessor's death: forgets what its last event did if that went unanswered, except that
// a store which it made stands. Returns that store.
std::optional<Journal::Store> inherit_pending_replies(Journal& journal, PhysicalMemory& memory);

} // namespace vesper
