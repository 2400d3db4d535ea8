#include "policy/policy.hpp"

#include <cstring>
#include <fnmatch.h>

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
