#include "os/windows/paths.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace vesper::nt {
namespace {

constexpr unsigned has_name = 0x2;
constexpr size_t entry_limit = 1 << 14;
constexpr int depth_limit = 8;
constexpr size_t name_limit = 256; // Of a device, or a folder of them.
constexpr size_t drive_limit = 256;
constexpr std::string_view links_folder = "GLOBAL??";
constexpr std::string_view network = R"(\DEVICE\MUP\)";

} // namespace

// Optional records stand before an object's header, at distances that the kernel has in a table.
Va Paths::name_record(Va object) const {
    const Layout& at = kernel_.layout;
    const Va header = object - at.header_body;
    const unsigned mask = kernel_.read<uint8_t>(header + at.header_mask);
    if ((mask & has_name) == 0) {
        return Va{};
    }
    return header -
           kernel_.read<uint8_t>(kernel_.symbol(at.header_offsets) + (mask & (2 * has_name - 1)));
}

std::string Paths::full_name(Va object) const {
    const Layout& at = kernel_.layout;
    const Va root = kernel_.pointer(kernel_.symbol(at.root_directory));
    std::string name;
    for (int depth = 0; object && object != root && depth < depth_limit; depth++) {
        const Va record = name_record(object);
        if (!record) {
            break;
        }
        name.insert(0, '\\' + kernel_.text(record + at.header_name, name_limit));
        object = kernel_.pointer(record + at.header_directory);
    }
    return name;
}

// Only the names that are short enough to be of use.
Paths::Listing Paths::list(Va directory) const {
    const Layout& at = kernel_.layout;
    Listing found;
    size_t visits = 0;
    for (uint64_t bucket = 0; bucket < std::min<uint64_t>(at.bucket_count, entry_limit); bucket++) {
        for (Va entry = kernel_.pointer(directory + at.directory_buckets + bucket * sizeof(Va));
             entry; entry = kernel_.pointer(entry + at.entry_next)) {
            if (++visits > entry_limit) {
                throw GuestFault("a directory of the kernel's objects does not end");
            }
            try {
                const Va object = kernel_.pointer(entry + at.entry_object);
                found.objects[kernel_.text(name_record(object) + at.header_name,
                                           links_folder.size())] = object;
            } catch (const GuestFault&) {
                found.whole = false;
            }
        }
    }
    return found;
}

// Returns whether it could see them all.
bool Paths::read_drives() const {
    const Listing top = list(kernel_.pointer(kernel_.symbol(kernel_.layout.root_directory)));
    const auto folder = top.objects.find(std::string(links_folder));
    if (folder == top.objects.end()) {
        return false;
    }
    const Listing links = list(folder->second);
    if (drives_.size() > drive_limit) { // Most are of devices that have gone.
        drives_.clear();
    }
    for (const auto& [name, link] : links.objects) {
        if (name.size() == 2 && name[1] == ':') {
            drives_.emplace(upper_case(kernel_.text(link + kernel_.layout.link_target, name_limit)),
                            upper_case(name));
        }
    }
    return links.whole;
}

std::string Paths::friendly(const std::string& path) const {
    return shortened(with_drive(path));
}

std::string Paths::with_drive(const std::string& path) const {
    // A device is the first two names.
    const size_t second = path.find('\\', 1);
    const size_t end = second == std::string::npos ? second : path.find('\\', second + 1);
    if (end == std::string::npos) {
        return path;
    }
    const std::string device = upper_case(path.substr(0, end));
    if (device + '\\' == network) {
        return '\\' + path.substr(end);
    }
    if (!drives_.contains(device) && !read_drives() && !drives_.contains(device)) {
        throw GuestFault("its drive letters are paged out");
    }
    const auto drive = drives_.find(device);
    return drive == drives_.end() ? path : drive->second + path.substr(end);
}

std::string Paths::of_file(Va file) const {
    const Layout& at = kernel_.layout;
    return friendly(full_name(kernel_.pointer(file + at.file_device)) +
                    kernel_.text(file + at.file_name));
}

} // namespace vesper::nt
