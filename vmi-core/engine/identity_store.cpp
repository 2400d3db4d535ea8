// The file is a series of MessagePack arrays, since a guest's names need not be UTF-8. Each begins
// with the name of its layout, and one that a reader does not know is passed over.
#include "engine/identity_store.hpp"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <fstream>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/files.hpp"

namespace vesper {
namespace {

using JsonValue = nlohmann::json;

constexpr size_t size_limit = 16 << 20; // Protected processes may take as much again.
constexpr size_t pruning_step = 256 << 10;

std::string packed(const JsonValue& record) {
    std::string bytes;
    JsonValue::to_msgpack(record, bytes);
    return bytes;
}

std::string packed(const ProcessInfo& process) {
    return packed(JsonValue{"process", process.image, process.pid, process.executable,
                            process.started_as, process.program.file, process.program.paths,
                            process.program.aliases, process.script.paths, process.script.aliases});
}

ProcessInfo process_in(const JsonValue& record) {
    return {.pid = record.at(2),
            .executable = record.at(3),
            .started_as = record.at(4),
            .program = {.paths = record.at(6), .aliases = record.at(7), .file = record.at(5)},
            .script = {.paths = record.at(8), .aliases = record.at(9)},
            .image = record.at(1)};
}

std::string packed(const std::string& path, const PathLookup& lookup) {
    return packed(
        JsonValue{"path", path, lookup.outcome, lookup.path, lookup.linked_file, lookup.volume});
}

} // namespace

IdentityStore::IdentityStore(std::string path) : path_(std::move(path)) {
    try {
        load();
    } catch (
        const JsonValue::exception&) { // NOLINT(bugprone-empty-catch): a crash cut the last short.
    }
}

void IdentityStore::load() {
    std::ifstream file(path_, std::ios::binary);
    while (file && file.peek() != EOF) {
        const JsonValue record = JsonValue::from_msgpack(file, /*strict=*/false);
        if (record.at(0) == "process") {
            const ProcessInfo process = process_in(record);
            processes_[{process.image, process.pid}] = process;
            latest_[process.pid] = process.image;
        } else if (record.at(0) == "path") {
            lookups_[record.at(1)] = {record.at(2), record.at(3), record.at(4), record.at(5)};
        }
    }
}

// Without address-space randomisation, two starts of one program may have the same image.
const ProcessInfo* IdentityStore::find(const ProcessInfo& process) const {
    auto found = processes_.find({process.image, process.pid});
    found = found != processes_.end() ? found : processes_.find({process.image, process.parent});
    found = found != processes_.end() ? found : processes_.lower_bound({process.image, 0});
    return found != processes_.end() && found->first.first == process.image ? &found->second
                                                                            : nullptr;
}

const ProcessInfo* IdentityStore::latest(uint32_t pid) const {
    const auto image = latest_.find(pid);
    return image != latest_.end() ? &processes_.at({image->second, pid}) : nullptr;
}

void IdentityStore::add(const ProcessInfo& process, bool urgent) {
    if (size_ > (urgent ? 2 : 1) * size_limit) {
        count_limit("identities");
        latest_.erase(process.pid);
        return;
    }
    processes_[{process.image, process.pid}] = process;
    latest_[process.pid] = process.image;
    const std::string record = packed(process);
    size_ += record.size();
    unwritten_ += record;
    if (urgent) {
        flush();
    }
}

void IdentityStore::set_lookup(const std::string& path, const PathLookup& lookup) {
    lookups_[path] = lookup;
    const std::string record = packed(path, lookup);
    size_ += record.size();
    unwritten_ += record;
}

void IdentityStore::flush() {
    if (file_ && !unwritten_.empty() &&
        write(file_.get(), unwritten_.data(), unwritten_.size()) != std::ssize(unwritten_)) {
        fail(path_ + ": cannot add to it");
    }
    unwritten_.clear();
}

// Nothing may follow half a record, so the file is left alone until prune() writes it afresh.
void IdentityStore::fail(std::string why) {
    file_ = {};
    if (!std::exchange(failing_, true)) {
        failure_ = std::move(why);
    }
}

bool IdentityStore::wants_pruning() const {
    return size_ >
           std::min(2 * pruned_size_, std::max(pruned_size_, size_limit / 2)) + pruning_step;
}

void IdentityStore::prune(const std::vector<ProcessInfo>& running,
                          const std::unordered_set<std::string>& paths) {
    std::map<Key, ProcessInfo> kept;
    std::string text;
    for (const ProcessInfo& process : running) {
        const ProcessInfo* known = find(process);
        if (known != nullptr && kept.try_emplace({known->image, known->pid}, *known).second) {
            text += packed(*known);
        }
    }
    processes_ = std::move(kept);
    std::erase_if(latest_, [&](const auto& entry) {
        return !processes_.contains({entry.second, entry.first});
    });
    std::erase_if(lookups_, [&](const auto& entry) { return !paths.contains(entry.first); });
    for (const auto& [path, lookup] : lookups_) {
        text += packed(path, lookup);
    }
    size_ = pruned_size_ = text.size();
    unwritten_.clear();
    try {
        if (!path_.empty()) {
            replace_file(path_, text);
            file_ = Handle(open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
            if (!file_) {
                throw Error("{}: cannot open it: {}", path_, std::strerror(errno));
            }
            failing_ = false;
        }
    } catch (const Error& error) {
        fail(error.what());
    }
}

} // namespace vesper
