#include "memory/page_table_monitor.hpp"

#include <random>

#include "fakes.hpp"
#include "instructions.hpp"
#include "memory/page_restrictions.hpp"
#include "memory/table_writer.hpp"

namespace vesper {
namespace {

constexpr Va data_page{0x7f0000003000};
constexpr Gfn first{200};
constexpr Gfn second{201};

// Denies execution to every executable leaf, as a process with no modules would.
struct Denier final : PageTableMonitor::LeafObserver {
    explicit Denier(Permissions& permissions) : permissions(permissions) {}

    void mapped(const PageTableMonitor::Leaf& leaf) override {
        seen.push_back(leaf.range);
        if (leaf.executable) {
            denied.put(leaf.range.begin, permissions.deny(leaf.first_frame, Access::x));
        }
    }
    void unmapped(Range range) override { denied.drop(range); }

    Permissions& permissions;
    FrameOwners index;
    PageRestrictions denied{index};
    std::vector<Range> seen;
};

struct FakeFilter final : TableFilter {
    bool admit(Gfn table, unsigned /*level*/, const Marks* marks, uint64_t /*tracking*/) override {
        admitted[table] = marks != nullptr ? *marks : Marks{};
        return true;
    }
    bool amend(Gfn table, unsigned first, std::span<const uint64_t> marks) override {
        std::ranges::copy(marks, &admitted.at(table).at(first));
        return true;
    }
    void dismiss(Gfn table) override { admitted.erase(table); }
    void learn(Va /*rip*/, std::span<const uint8_t> /*bytes*/,
               const vesper_store& /*store*/) override {}
    void open_log(unsigned /*number*/, uint64_t /*block*/) override {}
    void close_log(unsigned /*number*/, uint64_t /*block*/) override {}
    void commit() override {}

    std::map<Gfn, Marks> admitted;
};

class PageTableMonitorTest : public testing::Test {
protected:
    void store(Gpa entry, uint64_t value) {
        EXPECT_NE(page_tables.store(entry, memory[entry], value), PageTableMonitor::Outcome::raced);
        page_tables.commit();
    }

    void watch() {
        space->watch(root);
        page_tables.commit();
    }

    FakeMemory memory;
    FakeView view;
    FakeFilter filter;
    Permissions permissions{view};
    PageTableMonitor page_tables{memory, permissions, &filter};
    Denier denier{permissions};
    std::optional<PageTableMonitor::Space> space{std::in_place, page_tables, denier};
    Gfn root = memory.allocate();
    Gpa leaf = memory.slot(root, data_page);
};

TEST_F(PageTableMonitorTest, WatchesEveryLevelOfTheUserHalfAndThenLetsGo) {
    const Gpa kernel = memory.slot(root, Va{0xffff888000000000});
    watch();
    for (const unsigned level : {1, 2, 3, 4}) {
        const Gfn table = frame_of(memory.slot(root, data_page, level));
        EXPECT_EQ(view[table], Access::rx);
        EXPECT_TRUE(view.convertible.contains(table) && filter.admitted.contains(table));
    }
    EXPECT_EQ(view[frame_of(kernel)], Access::rwx);
    space.reset();
    page_tables.commit();
    EXPECT_TRUE(view.permissions.empty() && filter.admitted.empty());
}

TEST_F(PageTableMonitorTest, ANarrowedSpaceWatchesOnlyWhatItIsToldOfOrMarks) {
    constexpr uint64_t table_span = VESPER_ENTRIES * page_size;
    const Va later = data_page + 5 * table_span;
    const Va marked = data_page + (uint64_t{3} << 30);
    const auto watches = [&](Va address) {
        return page_tables.watches(frame_of(memory.slot(root, address)));
    };
    const auto agents_mark = [&](Va address) {
        return filter.admitted.at(frame_of(memory.slot(root, address, 2)))
            .at(vesper_entry_index(address.value, 2));
    };
    memory[memory.slot(root, later)] = entry_to(first, code_flags);
    memory.slot(root, marked);
    Coverage coverage;
    coverage.narrow();
    coverage.add(page_range(data_page));
    space->narrow(coverage);
    watch();
    EXPECT_EQ(std::tuple(watches(data_page), watches(later), watches(marked)),
              std::tuple(true, false, false));
    EXPECT_EQ(std::pair(agents_mark(data_page), agents_mark(later)),
              std::pair(0UL, VESPER_UNWATCHED));
    EXPECT_EQ(page_tables.store(memory.slot(root, data_page + table_span, 2), 0,
                                entry_to(second, table_flags)),
              PageTableMonitor::Outcome::irrelevant);

    space->cover(page_range(later));
    space->mark(marked, std::array{VESPER_MARKED});
    EXPECT_EQ(agents_mark(later), 0U); // Before the entry is read.
    page_tables.commit();
    EXPECT_TRUE(watches(later) && watches(marked) && !page_tables.watches(second));
    EXPECT_EQ(view[first], Access::rw);

    space->cover(user_range);
    page_tables.commit();
    EXPECT_TRUE(page_tables.watches(second));
    EXPECT_EQ(agents_mark(data_page + 9 * table_span), 0U);
}

TEST(Coverage, HasEachTableThatWasAddedAndNoOtherUntilItIsFull) {
    constexpr uint64_t table_span = VESPER_ENTRIES * page_size;
    std::mt19937 dice(5);
    Coverage coverage;
    coverage.narrow();
    std::set<uint64_t> tables;
    for (int round = 0; round < 100; round++) {
        const Range range =
            user_span(Va{dice() % (400 * table_span)}, 1 + dice() % (3 * table_span));
        const size_t before = tables.size();
        for (uint64_t i = range.begin.value / table_span; i * table_span < range.end.value; i++) {
            tables.insert(i);
        }
        EXPECT_EQ(coverage.add(range).empty(), tables.size() == before);
        EXPECT_TRUE(coverage.add({range.end, range.end}).empty());
        for (uint64_t i = 0; i < 410; i++) {
            ASSERT_EQ(coverage.overlaps({Va{i * table_span}, Va{(i + 1) * table_span}}),
                      tables.contains(i));
        }
    }
    for (uint64_t i = 1000; i < 4000; i += 2) {
        coverage.add(page_range(Va{i * table_span}));
    }
    EXPECT_TRUE(coverage.is_whole());
}

TEST_F(PageTableMonitorTest, ProtectsThenPublishesThenReleases) {
    memory[leaf] = entry_to(first, code_flags);
    watch();
    std::vector<std::pair<Gfn, Gfn>> changes; // The frame changed, and the one mapped at the time.
    view.on_set = [&](Gfn frame, Access) { changes.emplace_back(frame, frame_in(memory[leaf])); };
    store(leaf, entry_to(second, code_flags));
    EXPECT_EQ(changes, (decltype(changes){{second, first}, {first, second}}));
    EXPECT_EQ(view[second], Access::rw);
    EXPECT_EQ(view[first], Access::rwx);
}

TEST_F(PageTableMonitorTest, WriteProtectsATableBeforeReadingIt) {
    view.on_set = [&](Gfn frame, Access) {
        if (frame == frame_of(leaf)) { // Another vCPU's last unseen write.
            memory[leaf] = entry_to(first, code_flags);
        }
    };
    watch();
    EXPECT_EQ(view[first], Access::rw);
}

TEST_F(PageTableMonitorTest, KeepsADirtyBitThatIsSetDuringAStore) {
    memory[leaf] = entry_to(first, table_flags);
    watch();
    view.on_set = [&](Gfn, Access) { memory[leaf] |= VESPER_DIRTY; };
    EXPECT_EQ(page_tables.store(leaf, memory[leaf], entry_to(second, table_flags)),
              PageTableMonitor::Outcome::raced);
    page_tables.commit();
    EXPECT_EQ(memory[leaf], entry_to(first, table_flags | VESPER_DIRTY));
    EXPECT_EQ(view[first], Access::rw);
    EXPECT_EQ(view[second], Access::rwx);
}

TEST_F(PageTableMonitorTest, KeepsATableWhileEitherRootLeadsToIt) {
    const Gfn user_root = memory.allocate();
    const Gpa in_kernel = memory.slot(root, data_page, 4);
    const Gpa in_user = memory.slot(user_root, data_page, 4);
    memory[in_user] = memory[in_kernel];
    memory[leaf] = entry_to(first, code_flags);
    space->watch(user_root);
    watch();
    store(in_kernel, 0);
    EXPECT_EQ(view[first], Access::rw);
    store(in_user, 0);
    EXPECT_EQ(view[first], Access::rwx);
    EXPECT_EQ(page_tables.table_count(), 2U);
}

TEST_F(PageTableMonitorTest, TakesATableWithTwoUsesAwayFromTheAgent) {
    watch();
    const Gpa parent = memory.slot(root, data_page, 2);
    store(parent + 8, memory[parent]);
    EXPECT_FALSE(filter.admitted.contains(frame_of(leaf)) ||
                 view.convertible.contains(frame_of(leaf)));
    store(leaf, entry_to(first, code_flags));
    EXPECT_EQ(denier.seen.size(), 2U);
    store(parent + 8, 0);
    EXPECT_TRUE(filter.admitted.contains(frame_of(leaf)) &&
                view.convertible.contains(frame_of(leaf)));
}

TEST_F(PageTableMonitorTest, MarksBelongToAddressesAndOutliveTables) {
    watch();
    space->mark(data_page, std::array{VESPER_MARKED});
    const Gpa parent = memory.slot(root, data_page, 2);
    store(parent, 0);
    const Gfn table = memory.allocate();
    store(parent, entry_to(table, table_flags));
    EXPECT_EQ(filter.admitted.at(table).at(3), VESPER_MARKED);
    store(memory.slot(root, data_page), entry_to(first, data_flags));
    EXPECT_EQ(denier.seen, std::vector{page_range(data_page)});
}

TEST_F(PageTableMonitorTest, ARepeatedStoreIsDoneUpToTheEndOfTheTable) {
    constexpr Va code{0xffffffff81000000};
    constexpr Va alias{0xffff888000000000};
    const Gfn text = memory.allocate();
    memory[memory.slot(root, code)] = entry_to(text, VESPER_PRESENT);
    std::ranges::copy(code_of(rep_stosb), page_at(memory, text).begin());
    memory[leaf - 8] = 0xaabbccdd00;
    memory[leaf] = entry_to(first, code_flags);
    watch();

    Event event{.cr3 = address_of(root).value, .physical = leaf - 5, .linear = alias + 19};
    Registers& cpu = event.registers;
    cpu.rip = code;
    cpu.gpr[rdi] = event.linear->value;
    cpu.gpr[rcx] = page_size;
    Journal journal;
    EXPECT_EQ(TableWriter(memory, page_tables, nullptr, journal).write(event),
              TableWriter::Outcome::relevant);
    page_tables.commit();
    EXPECT_EQ(memory[leaf - 8], 0xccdd00U);
    EXPECT_EQ(memory[leaf], 0U);
    EXPECT_EQ(view[first], Access::rwx);
    EXPECT_EQ(std::tuple(cpu.rip, cpu.gpr[rdi], cpu.gpr[rcx]),
              std::tuple(code, alias.value + page_size, 19U));
}

// Random entries make every shape there is: shared tables, cycles, large pages, frames outside RAM.
TEST_F(PageTableMonitorTest, EqualsAFreshWalkAfterRandomWrites) {
    constexpr uint64_t tables = 12;
    std::mt19937_64 dice(7);
    watch();
    for (int round = 0; round < 3000; round++) {
        const Gfn table{1 + dice() % tables};
        const Gpa entry = address_of(table) + dice() % 3 * 8;
        const Gfn target{dice() % 20 == 0 ? 1 << 20 : 1 + dice() % tables};
        const std::array flags = {uint64_t{0}, table_flags, table_flags, data_flags,
                                  code_flags | VESPER_LARGE};
        const uint64_t value = entry_to(target, flags.at(dice() % flags.size()));
        if (page_tables.watches(table) && dice() % 8 != 0) {
            store(entry, value);
        } else {
            memory[entry] = value;
            page_tables.resync(table);
            page_tables.commit();
        }

        FakeView fresh_view;
        Permissions fresh_rights(fresh_view);
        PageTableMonitor fresh(memory, fresh_rights, nullptr);
        Denier fresh_denier(fresh_rights);
        PageTableMonitor::Space fresh_space(fresh, fresh_denier);
        fresh_space.watch(root);
        fresh.commit();
        ASSERT_EQ(view.permissions, fresh_view.permissions) << "round " << round;
    }
}

TEST(Permissions, AFrameLacksARightUntilItsLastRestrictionGoes) {
    FakeView view;
    Permissions permissions(view);
    auto one = permissions.deny(first, Access::w);
    auto two = permissions.deny(first, Access::wx);
    permissions.commit();
    EXPECT_EQ(view[first], Access::r);
    two = {};
    permissions.tighten();
    EXPECT_EQ(view[first], Access::r);
    permissions.commit();
    EXPECT_EQ(view[first], Access::rx);
    one = {};
    permissions.commit();
    EXPECT_TRUE(view.permissions.empty());
}

TEST(Permissions, AFormerTableStopsRaisingVeWhenItIsGuardedAsSomethingElse) {
    FakeView view;
    Permissions permissions(view);
    auto restriction = permissions.deny(first, Access::w, Permissions::Faults::to_agent);
    permissions.commit();
    restriction = {};
    permissions.commit();
    restriction = permissions.deny(first, Access::x);
    permissions.commit();
    EXPECT_TRUE(view.convertible.empty());
}

} // namespace
} // namespace vesper
