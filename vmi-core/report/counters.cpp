#include "report/counters.hpp"

#include <nlohmann/json.hpp>

namespace vesper {

std::string to_json(const Counters& c) {
    const nlohmann::ordered_json json = {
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
        {"processes_protected", c.processes_started},
        {"processes_now", c.processes},
        {"tables_now", c.tables},
    };
    return json.dump(2) + '\n';
}

} // namespace vesper
