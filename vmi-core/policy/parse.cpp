#include "base/files.hpp"
#include "policy/policy.hpp"
#include "policy/reader.hpp"

namespace vesper {
namespace {

constexpr size_t file_limit = 1 << 20;
constexpr size_t app_limit = 1000;
constexpr size_t guest_limit = 10000;
// In all, since an alias can repeat a long list for every app.
constexpr size_t pattern_limit = 10000;

App parse_app(const Value& value, bool audit_only) {
    const auto keys =
        value.mapping({"name", "path", "exploit", "injection", "hooks", "jit"}, {"name", "path"});
    App app;
    app.name = keys.at("name").text();
    for (const Value& path : keys.at("path").list(pattern_limit)) {
        const std::string text = path.text();
        try {
            app.paths.emplace_back(text);
        } catch (const Error& error) {
            path.fail(error.what());
        }
    }
    if (app.paths.empty()) {
        keys.at("path").fail("\"path\" is an empty list; name at least one program");
    }
    for (const auto protection : {Protection::exploit, Protection::injection, Protection::hooks}) {
        Action& action = app.actions.at(size_t(protection));
        if (const auto given = keys.find(name_of(protection)); given != keys.end()) {
            action = Action(given->second.choice({"allow", "audit", "block", "kill"}));
        }
        if (audit_only) {
            action = std::min(action, Action::audit);
        }
    }
    app.jit = keys.contains("jit") && keys.at("jit").choice({"deny", "allow"}) == 1;
    return app;
}

} // namespace

Policy parse_policy(const std::string& text, const std::string& origin) {
    const auto keys = Value::parse(text, origin)
                          .mapping({"version", "mode", "guests", "apps"}, {"version", "apps"});
    if (const Value& version = keys.at("version"); version.text() != "1") {
        version.fail(fmt::format("version {:?} is not known; this release reads `version: 1`",
                                 version.text()));
    }
    const bool audit_only =
        keys.contains("mode") && keys.at("mode").choice({"enforce", "audit"}) == 1;

    Policy policy;
    if (keys.contains("guests")) {
        policy.guests.clear();
        for (const Value& guest : keys.at("guests").list(guest_limit)) {
            policy.guests.push_back(guest.text());
        }
        if (policy.guests.empty()) {
            keys.at("guests").fail(
                "\"guests\" is an empty list; name some, or leave it out for all");
        }
    }
    size_t paths = 0;
    for (const Value& value : keys.at("apps").list(app_limit)) {
        App app = parse_app(value, audit_only);
        if (std::ranges::find(policy.apps, app.name, &App::name) != policy.apps.end()) {
            value.fail(fmt::format("two apps are called {:?}; rename one", app.name));
        }
        if (paths += app.paths.size(); paths > pattern_limit) {
            value.fail(
                fmt::format("the policy has more than the limit of {} paths", pattern_limit));
        }
        policy.apps.push_back(std::move(app));
    }
    return policy;
}

Policy load_policy(const std::string& path) {
    return parse_policy(read_file(path, file_limit), path);
}

} // namespace vesper
