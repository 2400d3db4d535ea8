#include "facts/file_names.hpp"

#include "base/limits.hpp"
#include "base/text.hpp"

namespace vesper {
namespace {

constexpr size_t name_limit = 64; // In each list.

bool holds(const std::vector<std::string>& names, const std::string& name) {
    return std::ranges::find(names, name) != names.end();
}

// A list has room for one name of any length, and as many bytes again.
bool append(std::vector<std::string>& names, std::string name) {
    size_t size = name.size();
    for (const std::string& other : names) {
        size += other.size();
    }
    if (names.size() == name_limit || size > 2 * path_limit) {
        return false;
    }
    names.push_back(std::move(name));
    return true;
}

} // namespace

void FileNames::add_path(std::string path) {
    if (!path.empty() && !holds(paths, path) && !append(paths, std::move(path))) {
        leave_some_out();
    }
}

void FileNames::add_alias(std::string alias) {
    if (!alias.empty() && !holds(paths, alias) && !holds(aliases, alias) &&
        !append(aliases, std::move(alias))) {
        leave_some_out();
    }
}

void FileNames::add(const FileNames& other) {
    for (const std::string& path : other.paths) {
        add_path(path);
    }
    for (const std::string& alias : other.aliases) {
        add_alias(alias);
    }
}

void FileNames::leave_some_out() {
    count_limit("file_names");
    incomplete = true;
}

} // namespace vesper
