#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace vesper {

// A path, split once to be tried against many patterns.
struct SplitPath {
    SplitPath(std::string_view path);
    SplitPath(const std::string& path) : SplitPath(std::string_view(path)) {}
    SplitPath(const char* path) : SplitPath(std::string_view(path)) {}

    bool windows;
    std::vector<std::string>
        names; // In upper case on Windows, and none unless it is a full path with no "..".
};

// A glob over absolute paths. `*`, `?` and `[...]` stay within one name, and a name of `**` stands
// for any number of them. A Windows pattern ignores case, takes either slash, and may hold
// variables such as %ProgramFiles%.
class PathPattern {
public:
    // Throws Error if it could never match.
    explicit PathPattern(std::string_view given);
    // The narrowest pattern for a path.
    static std::string literal(std::string_view path);

    // The start of a Linux pattern, up to the first name that has a wildcard.
    struct FixedPart {
        std::string path;
        bool is_folder; // There is more.
    };
    std::optional<FixedPart> fixed_part() const;

    bool matches(const SplitPath& path) const;

private:
    std::vector<std::string> names_;
    std::vector<std::string> upper_names_; // For Windows paths.
    bool for_windows_ = false;
    bool for_linux_ = false;
};

} // namespace vesper
