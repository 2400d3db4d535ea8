#include "policy/policy.hpp"

#include <cstring>
#include <fnmatch.h>
#include <set>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

// Name and text in turn, each ended by a NUL, and then an empty name. See policies/embed.S.
extern "C" const char vesper_shipped_policies[];

namespace vesper {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PolicyFile, path, text)

namespace {

bool is_within(const Scope& scope, const std::string& guest_name, const std::string& uuid) {
    return std::ranges::all_of(scope, [&](const auto& globs) {
        return std::ranges::any_of(*globs, [&](const std::string& glob) {
            return fnmatch(glob.c_str(), guest_name.c_str(), 0) == 0 ||
                   fnmatch(glob.c_str(), uuid.c_str(), FNM_CASEFOLD) == 0;
        });
    });
}

// Whether one app stops all that another does, and more.
bool is_stricter(const App& app, const App& other) {
    bool more = false;
    for (const Rule& rule : app.rules) {
        const Protection& protection = *rule.protection;
        const Rule& others = other.rule(protection);
        const auto by_action =
            std::min(rule.action, Action::block) <=> std::min(others.action, Action::block);
        const auto by_settings = protection.leniency(others) <=> protection.leniency(rule);
        if (std::is_lt(by_action) || std::is_lt(by_settings)) {
            return false;
        }
        more = more || std::is_gt(by_action) || std::is_gt(by_settings);
    }
    return more;
}

// Each name has the first app that matches it. Whoever starts a file may choose among its names, so
// the earliest of those apps, or `chosen`, gives way only to a stricter one.
const App* strictest(const std::vector<App>& apps, const App* chosen,
                     const std::vector<std::string>& names) {
    std::set<const App*> candidates;
    for (const SplitPath name : names) {
        const auto first = std::ranges::find_if(apps, [&](const App& app) {
            return std::ranges::any_of(app.paths,
                                       [&](const PathPattern& path) { return path.matches(name); });
        });
        if (first != apps.end()) {
            candidates.insert(&*first);
        }
    }
    for (const App* app : candidates) {
        chosen = chosen == nullptr || is_stricter(*app, *chosen) ? app : chosen;
    }
    return chosen;
}

} // namespace

bool PolicyException::is_for(std::string_view app) const {
    const std::string upper = upper_case(app);
    return std::ranges::any_of(apps, [&](const std::string& name) {
        return name == "*" || name == app || upper_case(name) == upper;
    });
}

const Rule& App::rule(const Protection& protection) const {
    return rules.at(
        size_t(std::ranges::find(rules, &protection, &Rule::protection) - rules.begin()));
}

bool Policy::covers(const std::string& guest_name, const std::string& uuid) const {
    return is_within(scope, guest_name, uuid);
}

Policy Policy::for_guest(const std::string& guest_name, const std::string& uuid) const {
    Policy own;
    std::ranges::copy_if(exceptions, std::back_inserter(own.exceptions),
                         [&](const auto& one) { return is_within(one->scope, guest_name, uuid); });
    for (const App& app : apps) {
        if (is_within(app.scope, guest_name, uuid)) {
            std::ranges::copy_if(own.exceptions,
                                 std::back_inserter(own.apps.emplace_back(app).exceptions),
                                 [&](const auto& one) { return one->is_for(app.name); });
        }
    }
    return own;
}

std::string_view Policy::mode() const {
    const auto differs = [&](const App& app) { return app.mode() != apps[0].mode(); };
    return apps.empty() ? "none" : std::ranges::any_of(apps, differs) ? "mixed" : apps[0].mode();
}

const App* Policy::app_for(const ProcessInfo& process) const {
    std::vector<std::string> paths = process.program.paths;
    paths.push_back(process.executable);
    const App* program = strictest(apps, strictest(apps, nullptr, paths), process.program.aliases);
    const App* script = strictest(apps, nullptr, process.script.paths);
    if (script == nullptr) {
        return strictest(apps, program, process.script.aliases);
    }
    script = strictest(apps, script, process.script.aliases);
    return program != nullptr ? std::min(program, script) : script;
}

PolicyFile shipped_policy(std::string_view name) {
    std::vector<std::string_view> names;
    for (const char* at = vesper_shipped_policies; *at != '\0';) {
        names.emplace_back(at);
        const std::string_view text(at + names.back().size() + 1);
        if (same_ignoring_case(names.back(), name)) {
            return {fmt::format("{}{}", shipped_prefix, names.back()), std::string(text)};
        }
        at = text.end() + 1;
    }
    throw Error("no shipped policy is called {:?} (a file's name needs a dot or a slash); {}", name,
                spelling_advice(name, names));
}

std::string read_policy_file(const std::string& path) {
    return read_file(path, policy_size_limit);
}

Policy load_policy(const std::string& path) {
    return parse_policy(read_policy_file(path), path);
}

// MessagePack, because a file's text may be in any encoding.
std::string pack_policy(const Policy& policy) {
    std::string packed;
    nlohmann::json::to_msgpack(policy.files, packed);
    return packed;
}

Policy unpack_policy(std::string_view packed) {
    std::vector<PolicyFile> files;
    try {
        nlohmann::json::from_msgpack(packed).get_to(files);
    } catch (const nlohmann::json::exception&) {
        files.clear();
    }
    if (files.empty()) {
        throw Error("the policy arrived incomplete");
    }
    return parse_policy(files[0].text, files[0].path, [&](const std::string& path) {
        const auto file = std::ranges::find(files, path, &PolicyFile::path);
        if (file == files.end()) {
            throw Error("{}: it did not arrive with the policy", path);
        }
        return file->text;
    });
}

} // namespace vesper
