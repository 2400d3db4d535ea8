// The YAML policy as rules: which guests and programs are protected, how, and with what exceptions.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "policy/path_pattern.hpp"
#include "policy/protection.hpp"

namespace vesper {

// Lists of globs, one from each file on the way to a rule. A guest must match every list.
using Scope = std::vector<std::shared_ptr<const std::vector<std::string>>>;

// An entry of a policy's `exceptions`. An empty list, or a zero, puts no condition.
struct PolicyException {
    std::string id; // The same for as long as its conditions and reason are.
    std::string origin;
    Scope scope;
    std::vector<std::string> apps;
    const Protection* protection = nullptr;
    std::vector<Operation::Kind> operations;
    struct Source {
        std::vector<PathPattern> modules;
        std::vector<PathPattern> processes;
        bool parent = false;
    } source;
    struct Target {
        std::vector<PathPattern> modules; // Or the paths of a whole file.
        std::vector<Memory> memory;
        std::vector<std::string> exports;
        std::vector<std::string> imports;
        std::vector<uint64_t> offsets;
        uint64_t max_bytes = 0;
        std::vector<std::string> digests; // SHA-256, in lower-case hex.
        std::vector<std::string> command_lines;

        bool names_locations() const {
            return !(exports.empty() && imports.empty() && offsets.empty());
        }
    } target;
    std::string reason;
    std::optional<WallTime> expiry; // The end of its last day, in UTC.

    bool is_for(std::string_view app) const;
    bool expired(WallTime now) const { return expiry && now >= *expiry; }
};

struct App {
    std::string name;
    std::string origin;
    Scope scope;
    std::vector<PathPattern> paths;
    std::vector<Rule> rules; // One for each protection.
    bool track = false;      // Programs in the guest may have a dirty log of it.
    std::string audited_by;  // The file whose `mode: audit` holds for it, if any does.
    // Empty until the policy is narrowed to a guest.
    std::vector<std::shared_ptr<const PolicyException>> exceptions;

    std::string_view mode() const { return audited_by.empty() ? "enforce" : "audit"; }
    const Rule& rule(const Protection& protection) const;
    Action action(const Protection& protection) const { return rule(protection).action; }
};

struct PolicyFile {
    std::string path;
    std::string text;
};

struct Policy {
    Scope scope;
    std::vector<App> apps;
    std::vector<std::shared_ptr<const PolicyException>> exceptions;
    std::vector<PolicyFile> files; // Its own first, and none that is shipped.
    std::string digest; // The SHA-256 of its files' texts, in the order in which they are read.

    // "enforce", "audit", or "mixed" if its apps differ. It is "none" if there are no apps.
    std::string_view mode() const;

    bool covers(const std::string& guest_name, const std::string& uuid) const;
    // Only what holds for one guest, with each app's exceptions filled in.
    Policy for_guest(const std::string& guest_name, const std::string& uuid) const;
    // Null if no app names the process. docs/policy.md has the rules.
    const App* app_for(const ProcessInfo& process) const;
};

// Throws if there is none.
PolicyFile shipped_policy(std::string_view name);
constexpr std::string_view shipped_prefix = "shipped:";

// For all of a policy's files together.
constexpr size_t policy_size_limit = 1 << 20;

std::string read_policy_file(const std::string& path);
using PolicyReader = std::function<std::string(const std::string& path)>;

// Errors name the file, the line, the cause and the fix. Includes are found from `origin`.
Policy parse_policy(const std::string& text, const std::string& origin,
                    const PolicyReader& read = read_policy_file);
Policy load_policy(const std::string& path);

// A policy's files as one text, from which another process gets the very same policy.
std::string pack_policy(const Policy& policy);
Policy unpack_policy(std::string_view packed);

} // namespace vesper
