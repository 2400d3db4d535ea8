#include "guest/modules.hpp"

namespace vesper {
namespace {

// Modules that no process has loaded are kept until there are this many in all.
constexpr size_t cache_limit = 512;

bool is_loaded(const std::shared_ptr<Module>& module) {
    return module.use_count() > 1;
}

} // namespace

Modules::Lookup Modules::find(const Region& region) {
    const File& file = region.file;
    std::shared_ptr<Module>* kept = nullptr;
    if (const auto known = modules_.find(file.handle); known != modules_.end()) {
        auto& module = known->second;
        const bool same = module->file.same_as(file);
        const bool intact =
            !module->changed && module->rewritten.empty() && module->file.modified == file.modified;
        if (!intact) {
            check_users(*module);
        }
        module->last_used = ++clock_;
        if (same && is_loaded(module)) {
            if (module->path.empty()) {
                module->path = system_.path_of(region);
            }
            return {module, std::nullopt};
        }
        // Once nobody has it loaded, a file that was written is simply a different library.
        kept = same && intact ? &module : nullptr;
    }

    std::optional<Image> image;
    try {
        image = read_image(resident_file(system_, memory_, file));
    } catch (const NotResident& header) {
        return {nullptr, header.offset};
    }
    // A handle and serial can come round again, so the headers decide.
    if (kept != nullptr && (*kept)->image == image) {
        (*kept)->path = system_.path_of(region);
        return {*kept, std::nullopt};
    }
    if (modules_.contains(file.handle)) {
        forget(file.handle);
    }
    if (!image) {
        return {};
    }
    trim();
    auto module = std::make_shared<Module>();
    module->file = region.file;
    module->path = system_.path_of(region);
    module->image = std::move(*image);
    module->last_used = ++clock_;
    modules_[region.file.handle] = module;
    return {module, std::nullopt};
}

void Modules::guard(Module& module, const File& now, Interval<uint64_t> pages) {
    module.changed = module.changed || now.modified != module.file.modified;

    std::vector<uint64_t> stale;
    std::vector<System::FilePage> fresh;
    auto guard = module.guards.lower_bound(pages.begin);
    for (const System::FilePage& page : system_.resident(module.file, pages)) {
        for (; guard != module.guards.end() && guard->first < page.index; ++guard) {
            stale.push_back(guard->first);
        }
        if (guard != module.guards.end() && guard->first == page.index &&
            guard->second.frame() == page.frame) {
            ++guard;
        } else if (!module.changed && !module.rewritten.contains(page.index)) {
            fresh.push_back(page);
        }
    }
    for (; guard != module.guards.end() && guard->first < pages.end; ++guard) {
        stale.push_back(guard->first);
    }
    for (const uint64_t page : stale) {
        withdraw(module, page);
    }

    // We hold no reference to these frames. So guard first, then check that each is still the
    // file's.
    std::vector<Rights::Hold> holds;
    holds.reserve(fresh.size());
    for (const System::FilePage& page : fresh) {
        holds.push_back(rights_.deny(page.frame, Access::w));
    }
    rights_.tighten();
    for (size_t i = 0; i < fresh.size(); i++) {
        const auto [index, frame] = fresh[i];
        if (system_.frame_of_page(module.file, index) == frame) {
            if (const auto previous = owner_of(frame)) {
                withdraw(*previous->module, previous->page);
            }
            module.guards[index] = std::move(holds[i]);
            frames_[frame] = {module.file.handle, index};
        }
    }
}

void Modules::withdraw(Module& module, uint64_t page) {
    if (const auto guard = module.guards.extract(page)) {
        frames_.erase(guard.mapped().frame());
        on_withdraw(module, page);
    }
}

void Modules::distrust(const File& file) {
    if (const auto known = modules_.find(file.handle); known != modules_.end()) {
        known->second->changed = true;
    }
}

std::optional<Modules::Owner> Modules::owner_of(Gfn frame) const {
    const auto found = frames_.find(frame);
    if (found == frames_.end()) {
        return std::nullopt;
    }
    return Owner{modules_.at(found->second.first), found->second.second};
}

void Modules::forget(uint64_t handle) {
    const auto entry = modules_.extract(handle);
    Module& module = *entry.mapped();
    module.changed = true; // A process that has not noticed it go must guard nothing more of it.
    while (!module.guards.empty()) {
        withdraw(module, module.guards.begin()->first);
    }
}

void Modules::trim() {
    if (modules_.size() >= cache_limit) {
        const auto oldest = std::ranges::min_element(modules_, {}, [](const auto& entry) {
            return std::pair(is_loaded(entry.second), entry.second->last_used);
        });
        if (!is_loaded(oldest->second)) {
            forget(oldest->first);
        }
    }
}

void Modules::clear() {
    frames_.clear();
    modules_.clear();
}

} // namespace vesper
