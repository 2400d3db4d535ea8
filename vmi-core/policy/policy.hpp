// The YAML policy as rules: which guests and programs are protected, and how.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "facts/facts.hpp"
#include "policy/path_pattern.hpp"

namespace vesper {

struct App {
    std::string name;
    std::vector<PathPattern> paths;
    // With the policy's mode applied.
    std::array<Action, 3> actions = {Action::block, Action::block, Action::block};
    bool jit = false;

    Action action(Protection protection) const { return actions.at(size_t(protection)); }
};

struct Policy {
    std::vector<std::string> guests = {"*"};
    std::vector<App> apps;

    bool covers(const std::string& guest_name, const std::string& uuid) const;
    // The first app that names the process, or null.
    const App* app_for(const ProcessInfo& process) const;
};

// Errors name `origin`, the line, the cause and the fix.
Policy parse_policy(const std::string& text, const std::string& origin);
Policy load_policy(const std::string& path);

} // namespace vesper
