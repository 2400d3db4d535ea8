#include "agent/tables.hpp"

#include "agent/space.hpp"

namespace vesper {
namespace {

// One for each 2 MiB of a protected process that holds code. Past that, tables go unfiltered.
constexpr uint16_t mark_page_count = 1024;
// A site that no longer applies. It keeps its place, so that later ones are still found.
constexpr uint64_t retired = 1;

template <class T>
void store_release(T& place, T value) {
    __atomic_store_n(&place, value, __ATOMIC_RELEASE);
}

} // namespace

AgentTables::AgentTables(const Domain& domain, Annex& annex, View& view, const Annex::Block& cpus)
    : fence_(view, {cpus.pages, cpus.frames.size()}), frame_count_(domain.ram().back().end.value),
      shared_(annex.allocate(pages_for(sizeof(vesper_shared)))),
      directory_(annex.allocate(pages_for(frame_count_ * sizeof(uint16_t)))),
      marks_(annex.allocate(mark_page_count)) {
    auto& shared = *reinterpret_cast<vesper_shared*>(shared_.pages);
    shared.frame_count = frame_count_;
    shared.directory = directory_.address().value;
    shared.marks = marks_.address().value;
    for (const auto* block : {&shared_, &directory_, &marks_}) {
        grant(view, *block, Access::r);
    }
    for (uint16_t page = mark_page_count - 1; page > 0; page--) {
        free_mark_pages_.push_back(page);
    }
}

bool AgentTables::admit(Gfn table, unsigned level, const Marks* marks) {
    if (table.value >= frame_count_) {
        return false;
    }
    fence_.allow(table);
    uint16_t& page = mark_pages_[table];
    // Without marks, an upper table's changes are all forwarded. A leaf table cannot do without.
    if (level > 1 && page == 0 && free_mark_pages_.size() < mark_page_count / 4) {
        marks = nullptr;
    }
    if (marks != nullptr && page == 0) {
        if (free_mark_pages_.empty()) {
            return false;
        }
        page = free_mark_pages_.back();
        free_mark_pages_.pop_back();
    }
    if (page != 0) {
        static constexpr Marks blank{};
        write_marks(page, 0, marks != nullptr ? *marks : blank);
    }
    publish(table, page << VESPER_LEVEL_BITS | level);
    return true;
}

bool AgentTables::amend(Gfn table, unsigned first, std::span<const uint64_t> marks) {
    const auto known = mark_pages_.find(table);
    if (known == mark_pages_.end() || known->second == 0) {
        return false;
    }
    write_marks(known->second, first, marks);
    publish(table, known->second << VESPER_LEVEL_BITS | 1);
    return true;
}

void AgentTables::write_marks(uint16_t page, unsigned first, std::span<const uint64_t> marks) {
    uint64_t* live = reinterpret_cast<uint64_t*>(&marks_.pages[page]) + first;
#pragma GCC unroll 16
    for (const uint64_t mark : marks) {
        store_release(*live++, mark);
    }
}

void AgentTables::dismiss(Gfn table) {
    if (const auto known = mark_pages_.extract(table)) {
        publish(table, 0);
        fence_.forbid(table);
        if (known.mapped() != 0) {
            free_mark_pages_.push_back(known.mapped());
        }
    }
}

void AgentTables::publish(Gfn table, uint16_t word) {
    __atomic_store_n(&reinterpret_cast<uint16_t*>(directory_.pages)[table.value], word,
                     __ATOMIC_SEQ_CST);
    fence_.cut_off(table);
}

void AgentTables::commit() {
    fence_.commit();
}

void AgentTables::learn(Va rip, std::span<const uint8_t> bytes, const vesper_store& store) {
    if (!has_hook(rip)) {
        add_site(vesper_store_site(rip.value, bytes.data(), bytes.size(), store));
    }
}

bool AgentTables::add_hook(Va rip, uint8_t rest, vesper_hook_filter filter) {
    vesper_site site{};
    site.rip = rip.value;
    site.kind = VESPER_SITE_HOOK;
    site.length = rest;
    site.hook = filter;
    return add_site(site);
}

void AgentTables::want_any_space(bool wanted) {
    store_release(reinterpret_cast<vesper_shared*>(shared_.pages)->any_space, uint64_t{wanted});
}

bool AgentTables::has_hook(Va rip) const {
    for (uint32_t probe = 0; probe < VESPER_SITE_PROBES; probe++) {
        const vesper_site& site = sites_.at(vesper_site_index(rip.value, probe));
        if (site.rip == rip.value) {
            return site.kind == VESPER_SITE_HOOK;
        }
    }
    return false;
}

// Another vCPU may be reading, so a site is written once, with its address last.
bool AgentTables::add_site(const vesper_site& site) {
    auto& live = reinterpret_cast<vesper_shared*>(shared_.pages)->sites;
    for (uint32_t probe = 0; probe < VESPER_SITE_PROBES; probe++) {
        const uint32_t index = vesper_site_index(site.rip, probe);
        vesper_site& known = sites_.at(index);
        if (known.rip == site.rip) {
            known.rip = retired;
            store_release(live[index].rip, retired);
        } else if (known.rip == 0) {
            known = site;
            known.rip = 0;
            live[index] = known;
            known.rip = site.rip;
            store_release(live[index].rip, site.rip);
            return true;
        }
    }
    return false;
}

} // namespace vesper
