// Which tables of one address space are watched, and its marks.
#include "memory/mirror.hpp"
#include "memory/virtual_memory.hpp"

namespace vesper {
namespace {

Va table_base(Va address, unsigned level) {
    return address - address.value % (entry_span(level) * VESPER_ENTRIES);
}

} // namespace

Mirror::Space::~Space() {
    roots_.clear();
    std::erase_if(mirror_.revisits_, [&](const auto& revisit) { return revisit.first == this; });
}

void Mirror::Space::watch(Gfn root) {
    if (auto table = mirror_.acquire(*this, root, VESPER_ROOT_LEVEL, Va{0})) {
        roots_.push_back(std::move(table));
    }
}

// The agent is stopped from filling an entry alone before we look at what it holds.
void Mirror::Space::cover(Range range) {
    const Range added = coverage_.add(range);
    if (added.empty() || roots_.empty()) {
        return;
    }
    for (const auto& root : roots_) {
        mirror_.guard_above(*root, added);
    }
    revisit(added);
}

void Mirror::Space::set_witness(Witness* witness) {
    witness_ = witness;
    for (const auto& root : roots_) {
        prune(*root);
    }
    for (const auto& [place, tables] : tables_) {
        for (const Table* table : tables) {
            mirror_.guard(table->frame);
        }
    }
    if (witness != nullptr && account_ && account_->degraded()) {
        witness->give_up(); // Some of its tables may not be watched.
    } else if (witness != nullptr && !coverage_.is_whole()) {
        revisit(user_range);
    }
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the page tables.
void Mirror::Space::prune(Table& table) {
    std::erase_if(table.children,
                  [this](const auto& child) { return !watches(child.second->range()); });
    for (const auto& [index, child] : table.children) {
        if (witness_ == nullptr &&
            std::exchange(child->for_witness, false)) { // Code has come under it.
            mirror_.witnessed_tables_--;
            child->charge = admit(child->frame);
        }
        prune(*child);
    }
}

bool Mirror::Space::admit_for_witness(Gfn table) const {
    return !mirror_.watches(table) &&
           (!account_ || (mirror_.witnessed_tables_ < account_->limits().tracked_tables &&
                          account_->has_slack()));
}

void Mirror::Space::fail_witness() const {
    if (witness_ != nullptr) {
        witness_->give_up();
    }
}

const Marks* Mirror::Space::marks_for(Va base) const {
    const auto found = marks_.find(base);
    return found == marks_.end() ? nullptr : &found->second;
}

size_t Mirror::Space::unmarked_tables(Range range) const {
    size_t count = 0;
    for (Va base = table_base(range.begin, 1); base < range.end; base += entry_span(2)) {
        count += marks_.contains(base) ? 0 : 1;
    }
    return count;
}

// One more use of a frame. A store to the frame is followed in each of them.
Charge Mirror::Space::admit(Gfn table) const {
    const auto known = mirror_.frames_.find(table);
    if (account_ && known != mirror_.frames_.end() &&
        known->second.uses.size() >= account_->limits().table_uses) {
        account_->pass("table_uses", account_->limits().table_uses, "uses of one page table",
                       "one guest", account_->limits()[Resource::tables].loss);
        return {};
    }
    Charge charge(account_, Resource::tables);
    return charge.grow(1) ? std::move(charge) : Charge{};
}

// Null if we cannot read it. If it is not RAM, nor can the CPU.
const uint64_t* Mirror::Space::entries_of(Gfn table) const {
    try {
        return reinterpret_cast<const uint64_t*>(mirror_.memory_.find(table));
    } catch (const PastLimit& limit) {
        if (account_) {
            account_->pass(limit);
        }
        return nullptr;
    }
}

bool Mirror::Space::mark(Va first, std::span<const uint64_t> marks) {
    bool any = false;
    if (!marks.empty() && marks[0] != 0) {
        cover({first, first + marks.size() * page_size});
    }
    while (!marks.empty()) {
        const Va base = table_base(first, 1);
        const unsigned index = vesper_entry_index(first.value, 1);
        const auto part = marks.first(std::min<size_t>(marks.size(), VESPER_ENTRIES - index));
        Marks& page = marks_[base];
        const bool changed = !std::equal(part.begin(), part.end(), &page[index]);
        std::ranges::copy(part, &page[index]);
        if (part[0] == 0 && page == Marks{}) {
            marks_.erase(base);
        }
        if (const auto tables = tables_.find({base, 1}); changed && tables != tables_.end()) {
            for (const Table* table : tables->second) {
                const Frame& state = mirror_.frames_.at(table->frame);
                if (!state.filtered || !mirror_.filter_->amend(table->frame, index, part)) {
                    mirror_.guard(table->frame);
                }
            }
        }
        first += part.size() * page_size;
        marks = marks.subspan(part.size());
        any = any || changed;
    }
    return any;
}

void Mirror::Space::revisit(Range range) {
    mirror_.revisits_.emplace_back(this, range);
}

std::set<Mirror::Place> Mirror::Space::places() const {
    std::set<Place> all;
    for (const auto& [key, tables] : tables_) {
        for (const Table* table : tables) {
            all.insert({table->frame, table->level, table->base});
        }
    }
    return all;
}

uint64_t Mirror::Space::mark_at(Va page) const {
    const Marks* marks = marks_for(table_base(page, 1));
    return marks != nullptr ? (*marks)[vesper_entry_index(page.value, 1)] : 0;
}

} // namespace vesper
