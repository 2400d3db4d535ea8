#pragma once

#include "os/linux/dcache.hpp"

namespace vesper::lnx {

// The names of files. A real path is one by which the guest's first process can reach a file. Any
// user can make a mount namespace, so a path that holds only in another is just an alias.
//
// With a profile that has no Layout::naming, a file's one path is that by which it was opened.
class Names {
public:
    explicit Names(const Kernel& kernel) : kernel_(kernel) {}

    // Of a struct file. It has at least one path.
    FileNames of_file(Va file) const;
    std::optional<PathLookup> look_up(const std::string& path) const;

    // What a path means to one task.
    struct Meaning {
        FileNames names; // It has paths only if the file was found.
        Va inode;
        PathLookup::Outcome outcome = PathLookup::Outcome::unknown;
    };
    Meaning of_path(Va task, const std::string& path) const;

private:
    FileNames names_of(Path path, Va inode) const;
    Path root_of(Va task) const;
    const MountTable& mounts_under(Path root) const;
    const MountTable& real_mounts() const;

    const Kernel& kernel_;
    mutable std::map<Path, MountTable> tables_; // By root.
};

} // namespace vesper::lnx
