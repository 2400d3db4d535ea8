#include "report/counters.hpp"

#include <nlohmann/json.hpp>

namespace vesper {
namespace {

using Json = nlohmann::ordered_json;

Json numbers_of(const GuestStatus& guest) {
    const Counters& c = guest.counters;
    return {
        {"protected", guest.is_protected},
        {"worker", guest.worker},
        {"restarts", guest.restarts},
        {"agent", c.agent},
        {"appliance_events", c.walker + c.irrelevant + c.relevant + c.forwarded + c.stepped},
        {"appliance_walker", c.walker},
        {"appliance_irrelevant", c.irrelevant},
        {"appliance_relevant", c.relevant},
        {"appliance_forwarded", c.forwarded},
        {"appliance_stepped", c.stepped},
        {"agent_filtered", c.agent_walks + c.agent_writes},
        {"agent_walker", c.agent_walks},
        {"agent_writes", c.agent_writes},
        {"hooks_taken", c.hooks},
        {"hooks_filtered", c.agent_hooks},
        {"exits", c.exits},
        {"rights_repaired", c.rights_repaired},
        {"frames_renewed", c.frames_renewed},
        {"alerts", c.alerts},
        {"alerts_folded", c.alerts_folded},
        {"alerts_dropped", c.alerts_dropped},
        {"processes_protected", c.processes_started},
        {"processes_now", c.processes},
        {"processes_degraded", c.processes_degraded},
        {"tables_now", c.tables},
    };
}

} // namespace

std::string to_json(const GuestStatus& guest) {
    return numbers_of(guest).dump(2) + '\n';
}

std::string to_json(const std::vector<GuestStatus>& guests) {
    Json all = Json::object();
    for (const GuestStatus& guest : guests) {
        all[guest.uuid] = {{"name", guest.name}, {"reason", guest.reason}};
        all[guest.uuid].update(numbers_of(guest));
    }
    return all.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

} // namespace vesper
