#include "engine/policy_paths.hpp"

#include <set>

#include "base/error.hpp"
#include "base/text.hpp"

namespace vesper {
namespace {

using Outcome = PathLookup::Outcome;

// As python3.11 is of python3.
bool is_version_of(std::string_view longer, std::string_view shorter) {
    return longer.size() > shorter.size() && longer.starts_with(shorter) &&
           longer.find_first_not_of("0123456789.-", shorter.size()) == longer.npos;
}

} // namespace

void PolicyPaths::reset(const Policy& policy) {
    std::set<std::pair<std::string, bool>> parts;
    for (const App& app : policy.apps) {
        for (const PathPattern& pattern : app.paths) {
            if (const auto part = pattern.fixed_part()) {
                parts.emplace(part->path, part->is_folder);
            }
        }
    }
    entries_.clear();
    for (const auto& [path, is_folder] : parts) {
        entries_.push_back({path, is_folder});
    }
    index();
    refresh(entries_.size());
    news_ = false;
}

std::unordered_set<std::string> PolicyPaths::all() const {
    std::unordered_set<std::string> paths;
    for (const Entry& entry : entries_) {
        paths.insert(entry.path);
    }
    return paths;
}

void PolicyPaths::refresh(size_t count) {
    const bool had_news = std::exchange(news_, false);
    for (size_t i = 0; i < std::min(count, entries_.size()); i++) {
        const std::string& path = entries_[next_++ % entries_.size()].path;
        try {
            if (const auto lookup = os_.look_up(path)) {
                record(path, *lookup);
            }
        } catch (const GuestFault&) { // NOLINT(bugprone-empty-catch): it was changing as we read.
        }
    }
    if (news_) {
        index();
    }
    news_ = news_ || had_news;
}

void PolicyPaths::record(const std::string& path, const PathLookup& lookup) {
    const auto known = store_.lookups().find(path);
    const PathLookup old =
        known != store_.lookups().end() ? known->second : PathLookup{.path = path};
    if (lookup != old && (lookup.outcome != Outcome::unknown || old.outcome == Outcome::unknown)) {
        news_ = news_ || lookup.path != old.path || lookup.linked_file != old.linked_file;
        store_.set_lookup(path, lookup);
    }
}

void PolicyPaths::learn(const ProcessInfo& process) {
    for (const std::string& alias : process.program.aliases) {
        const auto known = store_.lookups().find(alias);
        if (known != store_.lookups().end() && known->second.outcome == Outcome::unknown &&
            known->second.volume == process.program.volume &&
            os_.look_up(alias).value_or(PathLookup{}).at_unreadable_link) {
            record(alias, {Outcome::found, process.executable, 0, process.program.volume});
            index();
        }
    }
}

void PolicyPaths::index() {
    by_target_.clear();
    by_file_.clear();
    for (const auto& [path, lookup] : store_.lookups()) {
        if (lookup.path != path) {
            by_target_.emplace(lookup.path, path);
        }
        if (lookup.linked_file != 0) {
            by_file_.emplace(lookup.linked_file, path);
        }
    }
}

// A link may lead to the file itself, or to any folder above it.
void PolicyPaths::add_aliases(const std::string& path, FileNames& names) const {
    for (size_t end = path.size(); end != 0 && end != path.npos && !by_target_.empty();
         end = path.rfind('/', end - 1)) {
        const std::string_view start(path.data(), end);
        for (auto [next, last] = by_target_.equal_range(start); next != last; ++next) {
            names.add_alias(shortened(next->second + path.substr(end)));
        }
    }
}

void PolicyPaths::add_aliases(ProcessInfo& process) const {
    add_aliases(process.executable, process.program);
    for (FileNames* names : {&process.program, &process.script}) {
        for (const std::string& path : names->paths) {
            add_aliases(path, *names);
        }
        for (auto [next, last] = by_file_.equal_range(names->file); next != last; ++next) {
            names->add_alias(next->second);
        }
    }
}

// Any path that the guest has never looked up could be a link to any file, and a policy for a fleet
// has many that are simply not installed. So this goes by how links are used.
std::optional<std::string> PolicyPaths::may_name(const std::string& path,
                                                 const FileNames& names) const {
    for (const Entry& entry : entries_) {
        const auto known = store_.lookups().find(entry.path);
        if (known == store_.lookups().end()) {
            continue;
        }
        const PathLookup& lookup = known->second;
        const bool unknown = lookup.outcome == Outcome::unknown;
        const bool by_hard_link =
            names.has_unseen_links && lookup.volume == names.volume &&
            (os_.is_packaged(path)
                 ? unknown && is_version_of(lookup.path, path)
                 : unknown || (entry.is_folder && lookup.outcome == Outcome::found));
        if (by_hard_link || (unknown && !entry.is_folder && is_version_of(path, lookup.path))) {
            return entry.path;
        }
    }
    return std::nullopt;
}

} // namespace vesper
