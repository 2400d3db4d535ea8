#include "policy/path_pattern.hpp"

#include <algorithm>
#include <fnmatch.h>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vesper {
namespace {

bool is_windows(std::string_view path) {
    return !path.starts_with('/') && (path.starts_with('\\') || path.find(':') == 1);
}

// What YAML makes of \a, \b, \t and so on, of \L and \P, and of any other escape after a drive.
bool holds_escape(std::string_view path) {
    const auto holds = [&](std::string_view part) { return path.find(part) != std::string::npos; };
    return std::ranges::any_of(path, [](unsigned char c) { return c < ' '; }) || holds("\u2028") ||
           holds("\u2029") ||
           (is_windows(path) && path.size() > 2 && path[1] == ':' && path[2] != '\\' &&
            path[2] != '/');
}

std::vector<std::string> split(std::string_view path, bool either_slash) {
    std::vector<std::string> names;
    while (!path.empty()) {
        const std::string_view name =
            path.substr(0, path.find_first_of(either_slash ? "/\\" : "/"));
        if (!name.empty() && name != ".") {
            names.emplace_back(name);
        }
        path.remove_prefix(std::min(path.size(), name.size() + 1));
    }
    return names;
}

} // namespace

PathPattern::PathPattern(std::string_view pattern)
    : names_(split(pattern, !pattern.starts_with('/'))),
      upper_names_(split(upper_case(pattern), true)), windows_(is_windows(pattern)) {
    if (holds_escape(pattern)) {
        throw Error("path {:?} is garbled; a backslash in double quotes is an "
                    "escape, so use single quotes",
                    pattern);
    }
    if (names_.empty() || !(pattern.starts_with('/') || is_windows(pattern) || names_[0] == "**")) {
        throw Error(
            "path {:?} is not a full path; give one, or start it with **/ to mean any folder",
            pattern);
    }
    if (pattern.ends_with('/') || pattern.ends_with('\\')) {
        throw Error("path {:?} is a folder; add * for the programs in it, or ** for all below it",
                    pattern);
    }
    if (std::ranges::find(names_, "..") != names_.end()) {
        throw Error("path {:?} holds \"..\"; give the path that it leads to", pattern);
    }
}

SplitPath::SplitPath(std::string_view path) : windows(is_windows(path)) {
    if (windows || path.starts_with('/')) {
        names = split(windows ? upper_case(path) : path, windows);
    }
}

bool PathPattern::matches(const SplitPath& path) const {
    if (path.names.empty() || (names_[0] != "**" && path.windows != windows_)) {
        return false;
    }
    const std::vector<std::string>& parts = path.windows ? upper_names_ : names_;
    const auto fits = [&](size_t part, size_t name) {
        return fnmatch(parts[part].c_str(), path.names[name].c_str(), FNM_NOESCAPE) == 0;
    };
    // The guest chooses how deep a path is. What follows the last ** has only one place to be, so
    // most patterns are settled by as many names as they have.
    size_t parts_end = parts.size();
    size_t names_end = path.names.size();
    while (parts_end > 0 && parts[parts_end - 1] != "**") {
        if (names_end == 0 || !fits(--parts_end, --names_end)) {
            return false;
        }
    }
    size_t part = 0;
    size_t name = 0;
    std::optional<std::pair<size_t, size_t>> retry; // Where the latest ** could take one more name.
    while (part < parts_end) {
        if (parts[part] == "**") {
            retry = {++part, name};
        } else if (name < names_end && fits(part, name)) {
            part++;
            name++;
        } else if (retry && name < names_end) {
            part = retry->first;
            name = ++retry->second;
        } else {
            return false;
        }
    }
    return parts_end > 0 || names_end == 0;
}

} // namespace vesper
