#include "policy/policy.hpp"

#include <fnmatch.h>

namespace vesper {

bool Policy::covers(const std::string& guest_name, const std::string& uuid) const {
    return std::ranges::any_of(guests, [&](const std::string& pattern) {
        return fnmatch(pattern.c_str(), guest_name.c_str(), 0) == 0 ||
               fnmatch(pattern.c_str(), uuid.c_str(), FNM_CASEFOLD) == 0;
    });
}

const App* Policy::app_for(const ProcessInfo& process) const {
    const SplitPath executable(process.executable);
    const SplitPath started_as(process.started_as);
    for (const App& app : apps) {
        for (const PathPattern& path : app.paths) {
            if (path.matches(executable) || path.matches(started_as)) {
                return &app;
            }
        }
    }
    return nullptr;
}

} // namespace vesper
