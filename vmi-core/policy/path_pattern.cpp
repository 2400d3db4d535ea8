#include "policy/path_pattern.hpp"

#include <algorithm>
#include <fnmatch.h>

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

bool PathPattern::matches(std::string_view path) const {
    const bool windows = is_windows(path);
    if (!windows && !path.starts_with('/')) {
        return false;
    }
    if (names_[0] != "**" && windows != windows_) {
        return false;
    }
    const std::vector<std::string> names = split(windows ? upper_case(path) : path, windows);
    // reached[i]: the pattern so far matches exactly the first i names.
    std::vector<bool> reached(names.size() + 1);
    reached[0] = true;
    for (const std::string& part : windows ? upper_names_ : names_) {
        std::vector<bool> next(reached.size());
        for (size_t i = 0; i < reached.size(); i++) {
            if (part == "**") {
                next[i] = reached[i] || (i > 0 && next[i - 1]);
            } else if (i > 0 && reached[i - 1]) {
                next[i] = fnmatch(part.c_str(), names[i - 1].c_str(), FNM_NOESCAPE) == 0;
            }
        }
        reached = std::move(next);
    }
    return reached.back();
}

} // namespace vesper
