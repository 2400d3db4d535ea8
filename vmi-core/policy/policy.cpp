#include "policy/policy.hpp"

#include <cstring>
#include <fnmatch.h>
#include <set>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

// Name and text in turn, each ended by a NUL, and then an empty name. See policies/embed.S.
extern "C" const char vesper_shipped_policies[];

namespace vesper {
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
    bool more = !app.jit && other.jit;
    for (size_t i = 0; i < app.actions.size(); i++) {
        const Action own = std::min(app.actions.at(i), Action::block);
        const Action others = std::min(other.actions.at(i), Action::block);
        if (own < others) {
            return false;
        }
        more = more || own > others;
    }
    return more && (!app.jit || other.jit);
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

void put(std::string& packed, const std::string& part) {
    const size_t size = part.size();
    packed.append(reinterpret_cast<const char*>(&size), sizeof size).append(part);
}

std::string take(std::string_view& packed) {
    size_t size = 0;
    if (packed.copy(reinterpret_cast<char*>(&size), sizeof size) < sizeof size ||
        size > packed.size() - sizeof size) {
        throw Error("the policy arrived incomplete");
    }
    std::string part(packed.substr(sizeof size, size));
    packed.remove_prefix(sizeof size + size);
    return part;
}

} // namespace

bool Exemption::is_for(std::string_view app) const {
    const std::string upper = upper_case(app);
    return std::ranges::any_of(apps, [&](const std::string& name) {
        return name == "*" || name == app || upper_case(name) == upper;
    });
}

bool Policy::covers(const std::string& guest_name, const std::string& uuid) const {
    return is_within(scope, guest_name, uuid);
}

Policy Policy::for_guest(const std::string& guest_name, const std::string& uuid) const {
    Policy own;
    std::ranges::copy_if(exemptions, std::back_inserter(own.exemptions),
                         [&](const auto& one) { return is_within(one->scope, guest_name, uuid); });
    for (const App& app : apps) {
        if (is_within(app.scope, guest_name, uuid)) {
            std::ranges::copy_if(own.exemptions,
                                 std::back_inserter(own.apps.emplace_back(app).exemptions),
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

std::string pack_policy(const Policy& policy) {
    std::string packed;
    for (const PolicyFile& file : policy.files) {
        put(packed, file.path);
        put(packed, file.text);
    }
    return packed;
}

Policy unpack_policy(std::string_view packed) {
    std::vector<PolicyFile> files;
    do {
        files.push_back({take(packed), take(packed)});
    } while (!packed.empty());
    return parse_policy(files[0].text, files[0].path, [&](const std::string& path) {
        const auto file = std::ranges::find(files, path, &PolicyFile::path);
        if (file == files.end()) {
            throw Error("{}: it did not arrive with the policy", path);
        }
        return file->text;
    });
}

} // namespace vesper
