// Threads of the guest's kernel that cannot go on without us. They are in the journal, so that
// whoever follows us can pay what we owe.
#pragma once

#include "base/journal.hpp"
#include "xen/machine.hpp"

namespace vesper {

// Returns false if the journal has no room. The debt is void unless the current event is answered.
bool incur(Journal& journal, Debt debt);
// Sets the event's registers and returns true, if they are owed.
bool pay(Journal& journal, Event& event);
bool in_debt(const Journal& journal);
void write_off(Journal& journal);

// After a predecessor's death: forgets what its last event did if that went unanswered, except that
// a store which it made stands. Returns that store.
std::optional<Journal::Store> inherit_debts(Journal& journal, PhysicalMemory& memory);

} // namespace vesper
