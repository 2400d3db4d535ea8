#include "engine/alert_context.hpp"

#include "base/error.hpp"
#include "engine/call_stack.hpp"

namespace vesper {

void add_context(Alert& alert, const GuestOs& os, const ProcessTable& processes,
                 const Event* event) {
    const auto& source = alert.operation.source;
    try {
        if (alert.has_process()) {
            alert.details = os.details(alert.process.space);
        }
        // Only the event's own process is sure to exist still.
        const SpaceId actor = event != nullptr ? os.current_space(*event) : SpaceId{};
        if (actor && source && source->space == actor && actor != alert.process.space) {
            alert.source_details = os.details(actor);
        }
        const Process* process = processes.find(actor);
        const bool acted = actor == (source && source->space ? source->space : alert.process.space);
        if (event != nullptr && process != nullptr && acted) {
            if (const auto context = os.user_context(*event)) {
                for (const Location& caller : CallStack(*process, *context).return_addresses()) {
                    alert.callers.push_back(place_of(caller));
                }
            }
        }
    } catch (const GuestFault&) { // NOLINT(bugprone-empty-catch): the alert stands without them.
    }
}

} // namespace vesper
