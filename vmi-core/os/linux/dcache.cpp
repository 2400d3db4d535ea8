#include "os/linux/dcache.hpp"

#include <bit>
#include <climits>
#include <sys/stat.h>

#include "os/linux/files.hpp"

namespace vesper::lnx {
namespace {

constexpr unsigned chain_limit = 64; // The table has a bucket for every few dentries.
constexpr unsigned link_limit = 40;  // Linux's own.
constexpr unsigned step_limit = 2048;

Va find_child(const Kernel& kernel, Va parent, std::string_view name) {
    const Layout& at = kernel.layout;
    const Layout::Naming& naming = at.naming.value();
    const uint64_t hash = hash_of_name(parent, name);
    const unsigned shift = kernel.memory.read<uint32_t>(kernel.symbol(naming.hash_shift)) % 64;
    const Va bucket =
        kernel.pointer(kernel.symbol(naming.hash_table)) + (hash >> shift) * sizeof(Va);
    Va next{kernel.word(bucket) & ~uint64_t{1}}; // That bit is the bucket's lock.
    for (unsigned i = 0; next && i < chain_limit; i++, next = kernel.pointer(next)) {
        const Va dentry = next - naming.dentry_chain;
        if (kernel.word(dentry + naming.dentry_hash_and_length) == (name.size() << 32 | hash) &&
            kernel.pointer(dentry + at.dentry_parent) == parent &&
            kernel.memory.read_string(kernel.pointer(dentry + at.dentry_name), NAME_MAX) == name) {
            return dentry;
        }
    }
    return {};
}

// Empty where the file system keeps it in a form of its own.
std::string target_of_link(const Kernel& kernel, Va inode) {
    const Va text = kernel.pointer(inode + kernel.layout.naming.value().inode_link);
    return text ? kernel.memory.read_string(text, PATH_MAX)
                : first_page_of(kernel, inode).value_or("");
}

} // namespace

uint32_t hash_of_name(Va parent, std::string_view name) {
    constexpr uint64_t golden_ratio = 0x61c8864680b583eb;
    uint64_t x = 0;
    uint64_t y = parent.value;
    for (;; name.remove_prefix(sizeof x)) {
        uint64_t word = 0;
        const size_t size = name.copy(reinterpret_cast<char*>(&word), sizeof word);
        x ^= word;
        if (size < sizeof word) {
            return (y ^ x * golden_ratio) * golden_ratio >> 32;
        }
        y ^= x;
        x = std::rotl(x, 12) + y;
        y = std::rotl(y, 45) * 9;
    }
}

Resolution resolve(const Kernel& kernel, const MountTable& mounts, Path folder,
                   std::string_view path) {
    using enum PathLookup::Outcome;
    const Layout& at = kernel.layout;
    Resolution result{.place = folder};
    std::string& rest = result.rest;
    const auto follow = [&](std::string_view text) {
        const bool full = text.starts_with('/');
        result.place = full ? mounts.root() : result.place;
        rest.insert(0, text).insert(0, full ? "" : "/");
    };
    follow(path);
    for (unsigned steps = 0; !rest.empty(); steps++) {
        const size_t end = std::min(rest.find('/', 1), rest.size());
        const std::string name = rest.substr(1, end - 1);
        if (steps == step_limit || result.links.size() == link_limit) {
            result.outcome = unknown;
            break;
        }
        if (name.empty() || name == "." || name == "..") {
            result.place = name == ".." ? mounts.parent_of(result.place) : result.place;
            rest.erase(0, end);
            continue;
        }
        const Path child =
            mounts.enter({result.place.mount, find_child(kernel, result.place.dentry, name)});
        const Va inode =
            child.dentry ? kernel.pointer(child.dentry + at.naming.value().dentry_inode) : Va{};
        if (!inode) {
            result.outcome = child.dentry ? absent : unknown;
            break;
        }
        if (!S_ISLNK(kernel.memory.read<uint16_t>(inode + at.inode_mode))) {
            result.place = child;
            rest.erase(0, end);
            continue;
        }
        result.links.push_back(text_of(kernel, result.place, mounts.root()).text + rest);
        const std::string target = target_of_link(kernel, inode);
        if (target.empty()) {
            result.at_unreadable_link = true;
            result.outcome = unknown;
            break;
        }
        rest.erase(0, end);
        follow(target);
    }
    return result;
}

} // namespace vesper::lnx
