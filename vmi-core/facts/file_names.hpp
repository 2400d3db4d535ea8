#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace vesper {

// It comes before the path of a file that the guest's first process cannot reach, as in getcwd(3).
constexpr std::string_view unreachable_prefix = "/(unreachable)";

// The names of one file.
struct FileNames {
    // Real paths, with no symbolic link in them. Hard links and bind mounts give a file several.
    std::vector<std::string> paths;
    // Names that anyone could have given it: symbolic links, and paths inside a container.
    std::vector<std::string> aliases;
    uint64_t file = 0;             // As File::serial.
    uint64_t volume = 0;           // The file system that it is on.
    bool has_unseen_links = false; // The kernel does not have all of its hard links in memory.
    bool incomplete = false;       // It has more names than we keep.

    bool empty() const { return paths.empty() && aliases.empty(); }
    // Each passes over a name that it has already.
    void add_path(std::string path);
    void add_alias(std::string alias);
    void add(const FileNames& other);
    void leave_some_out();
};

} // namespace vesper
