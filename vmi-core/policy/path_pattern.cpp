#include "policy/path_pattern.hpp"

#include <algorithm>
#include <array>
#include <clocale>
#include <fnmatch.h>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vesper {
namespace {

// What each stands for in an ordinary installation.
constexpr auto variables = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"%ProgramFiles%", R"(C:\Program Files)"},
    {"%ProgramFiles(x86)%", R"(C:\Program Files (x86))"},
    {"%ProgramW6432%", R"(C:\Program Files)"},
    {"%CommonProgramFiles%", R"(C:\Program Files\Common Files)"},
    {"%CommonProgramFiles(x86)%", R"(C:\Program Files (x86)\Common Files)"},
    {"%CommonProgramW6432%", R"(C:\Program Files\Common Files)"},
    {"%ProgramData%", R"(C:\ProgramData)"},
    {"%AllUsersProfile%", R"(C:\ProgramData)"},
    {"%SystemRoot%", R"(C:\Windows)"},
    {"%WinDir%", R"(C:\Windows)"},
    {"%SystemDrive%", "C:"},
    {"%Public%", R"(C:\Users\Public)"},
    {"%UserProfile%", R"(C:\Users\*)"},
    {"%AppData%", R"(C:\Users\*\AppData\Roaming)"},
    {"%LocalAppData%", R"(C:\Users\*\AppData\Local)"},
    {"%UserName%", "*"},
});

std::string_view value_of(std::string_view variable) {
    std::vector<std::string_view> names;
    for (const auto& [name, value] : variables) {
        if (same_ignoring_case(name, variable)) {
            return value;
        }
        names.push_back(name);
    }
    throw Error("the variable {:?} is not known (write [%] for a plain %); {}", variable,
                spelling_advice(variable, names));
}

// With variables written out, and without the prefixes that tools put before a Windows path.
std::string expanded(std::string_view pattern) {
    if (pattern.starts_with('/')) {
        return std::string(pattern);
    }
    std::string path;
    if (pattern.starts_with(R"(\\?\)") || pattern.starts_with(R"(\??\)")) {
        pattern.remove_prefix(4);
        pattern.remove_prefix(same_ignoring_case(pattern.substr(0, 4), R"(UNC\)") ? 3 : 0);
    }
    while (!pattern.empty()) {
        const size_t end = pattern[0] == '%' ? pattern.find_first_of("%/\\]", 1) : 0;
        if (end < 2 || end == std::string_view::npos || pattern[end] != '%' ||
            std::isalpha(uint8_t(pattern[1])) == 0) {
            path += pattern[0];
            pattern.remove_prefix(1);
            continue;
        }
        const std::string_view variable = pattern.substr(0, end + 1);
        const bool is_folder = path.empty();
        path += value_of(variable);
        pattern.remove_prefix(variable.size());
        if (is_folder && !pattern.empty() && pattern[0] != '\\' && pattern[0] != '/') {
            throw Error("{} needs a slash after it; a backslash in double quotes is an escape, so "
                        "use single quotes",
                        variable);
        }
    }
    return path;
}

// `?` and `[...]` stand for a letter and not a byte, whatever our own locale is.
bool name_fits(const std::string& pattern, const std::string& name) {
    static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    const bool by_letter = pattern.find_first_of("?[") != std::string::npos;
    const locale_t before = uselocale(by_letter ? utf8 : nullptr);
    const bool fits = fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
    uselocale(before);
    return fits;
}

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

PathPattern::PathPattern(std::string_view given) {
    const std::string pattern = expanded(given);
    names_ = split(pattern, !pattern.starts_with('/'));
    upper_names_ = split(upper_case(pattern), true);
    const bool anywhere = !names_.empty() && names_[0] == "**";
    for_windows_ = anywhere || is_windows(pattern) || pattern.starts_with("//");
    for_linux_ = anywhere || pattern.starts_with('/');
    if (holds_escape(pattern)) {
        throw Error("path {:?} is garbled; a backslash in double quotes is an "
                    "escape, so use single quotes",
                    pattern);
    }
    if (for_windows_ && !is_utf8(pattern)) {
        throw Error("path {:?} is garbled; save the file as UTF-8, and use single quotes, in which "
                    "a backslash is no escape",
                    pattern);
    }
    if (is_windows(pattern) && (pattern.ends_with(' ') || pattern.ends_with("\u00a0") ||
                                pattern.find_first_of("\"<>|") != std::string::npos)) {
        throw Error("path {:?} ends in a space or holds one of \"<>|, as no Windows path does",
                    pattern);
    }
    if (is_windows(pattern) && printable(pattern) != pattern) {
        throw Error("path {:?} holds an invisible character; type it afresh, in single quotes",
                    pattern);
    }
    if (is_windows(pattern) &&
        std::min(pattern.find(":\\", 2), pattern.find(":/", 2)) != std::string::npos) {
        throw Error("path {:?} has two drives; make a list of the paths", pattern);
    }
    if (names_.empty() || !(for_windows_ || for_linux_)) {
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

std::string PathPattern::literal(std::string_view path) {
    std::string pattern;
    for (size_t at = 0, end = 1; at < path.size(); at = end++) {
        while (end < path.size() && (path[end] & 0xc0) == 0x80) {
            end++;
        }
        const std::string letter(path.substr(at, end - at));
        if (letter == "\ufffd" &&
            !is_windows(path)) { // An alert has lost bytes that were not text.
            pattern += pattern.ends_with('*') ? "" : "*";
        } else if (printable(letter) != letter) {
            pattern += '?';
        } else {
            pattern += letter.find_first_of("*?[%") == 0 ? '[' + letter + ']' : letter;
        }
    }
    return pattern;
}

SplitPath::SplitPath(std::string_view path) : windows(is_windows(path)) {
    if (windows || path.starts_with('/')) {
        names = split(windows ? upper_case(path) : path, windows);
    }
    if (std::ranges::find(names, "..") != names.end()) {
        names.clear(); // It could start in one folder and end in any other.
    }
}

std::optional<PathPattern::FixedPart> PathPattern::fixed_part() const {
    if (!for_linux_) {
        return std::nullopt;
    }
    std::string path;
    for (const std::string& name : names_) {
        if (name.find_first_of("*?[") != std::string::npos) {
            return FixedPart{path.empty() ? "/" : path, true};
        }
        path += '/' + name;
    }
    return FixedPart{path, false};
}

bool PathPattern::matches(const SplitPath& path) const {
    if (path.names.empty() || !(path.windows ? for_windows_ : for_linux_)) {
        return false;
    }
    const std::vector<std::string>& parts = path.windows ? upper_names_ : names_;
    const auto fits = [&](size_t part, size_t name) {
        return name_fits(parts[part], path.names[name]);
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
