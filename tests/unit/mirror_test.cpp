#include "memory/mirror.hpp"

#include <random>

#include "fakes.hpp"
#include "guest/page_holds.hpp"
#include "instructions.hpp"
#include "memory/table_writer.hpp"

namespace vesper {
namespace {

constexpr Va data_page{0x7f0000003000};
constexpr Gfn first{200};
constexpr Gfn second{201};

// Denies execution to every executable leaf, as a process with no modules would.
struct Denier final : Mirror::Observer {
    explicit Denier(Rights& rights) : rights(rights) {}

    void mapped(const Mirror::Leaf& leaf) override {
        seen.push_back(leaf.range);
        if (leaf.executable) {
            holds.put(leaf.range.begin, rights.deny(leaf.first_frame, Access::x));
        }
    }
    void unmapped(Range range) override { holds.drop(range); }

    Rights& rights;
    PageHolds holds;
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

class MirrorTest : public testing::Test {
protected:
    void store(Gpa entry, uint64_t value) {
        EXPECT_NE(mirror.store(entry, memory[entry], value), Mirror::Outcome::raced);
        mirror.commit();
    }

    void watch() {
        space->watch(root);
        mirror.commit();
    }

    FakeMemory memory;
    FakeView view;
    FakeFilter filter;
    Rights rights{view};
    Mirror mirror{memory, rights, &filter};
    Denier denier{rights};
    std::optional<Mirror::Space> space{std::in_place, mirror, denier};
    Gfn root = memory.allocate();
    Gpa leaf = memory.slot(root, data_page);
};

TEST_F(MirrorTest, WatchesEveryLevelOfTheUserHalfAndThenLetsGo) {
    const Gpa kernel = memory.slot(root, Va{0xffff888000000000});
    watch();
    for (const unsigned level : {1, 2, 3, 4}) {
        const Gfn table = frame_of(memory.slot(root, data_page, level));
        EXPECT_EQ(view[table], Access::rx);
        EXPECT_TRUE(view.convertible.contains(table) && filter.admitted.contains(table));
    }
    EXPECT_EQ(view[frame_of(kernel)], Access::rwx);
    space.reset();
    mirror.commit();
    EXPECT_TRUE(view.rights.empty() && filter.admitted.empty());
}

TEST_F(MirrorTest, ANarrowedSpaceWatchesOnlyWhatItIsToldOfOrMarks) {
    constexpr uint64_t table_span = VESPER_ENTRIES * page_size;
    const Va later = data_page + 5 * table_span;
    const Va marked = data_page + (uint64_t{3} << 30);
    const auto watches = [&](Va address) {
        return mirror.watches(frame_of(memory.slot(root, address)));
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
    EXPECT_EQ(mirror.store(memory.slot(root, data_page + table_span, 2), 0,
                           entry_to(second, table_flags)),
              Mirror::Outcome::irrelevant);

    space->cover(page_range(later));
    space->mark(marked, std::array{VESPER_MARKED});
    EXPECT_EQ(agents_mark(later), 0U); // Before the entry is read.
    mirror.commit();
    EXPECT_TRUE(watches(later) && watches(marked) && !mirror.watches(second));
    EXPECT_EQ(view[first], Access::rw);

    space->cover(user_range);
    mirror.commit();
    EXPECT_TRUE(mirror.watches(second));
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

TEST_F(MirrorTest, ProtectsThenPublishesThenReleases) {
    memory[leaf] = entry_to(first, code_flags);
    watch();
    std::vector<std::pair<Gfn, Gfn>> changes; // The frame changed, and the one mapped at the time.
    view.on_set = [&](Gfn frame, Access) { changes.emplace_back(frame, frame_in(memory[leaf])); };
    store(leaf, entry_to(second, code_flags));
    EXPECT_EQ(changes, (decltype(changes){{second, first}, {first, second}}));
    EXPECT_EQ(view[second], Access::rw);
    EXPECT_EQ(view[first], Access::rwx);
}

TEST_F(MirrorTest, WriteProtectsATableBeforeReadingIt) {
    view.on_set = [&](Gfn frame, Access) {
        if (frame == frame_of(leaf)) { // Another vCPU's last unseen write.
            memory[leaf] = entry_to(first, code_flags);
        }
    };
    watch();
    EXPECT_EQ(view[first], Access::rw);
}

TEST_F(MirrorTest, KeepsADirtyBitThatIsSetDuringAStore) {
    memory[leaf] = entry_to(first, table_flags);
    watch();
    view.on_set = [&](Gfn, Access) { memory[leaf] |= VESPER_DIRTY; };
    EXPECT_EQ(mirror.store(leaf, memory[leaf], entry_to(second, table_flags)),
              Mirror::Outcome::raced);
    mirror.commit();
    EXPECT_EQ(memory[leaf], entry_to(first, table_flags | VESPER_DIRTY));
    EXPECT_EQ(view[first], Access::rw);
    EXPECT_EQ(view[second], Access::rwx);
}

TEST_F(MirrorTest, KeepsATableWhileEitherRootLeadsToIt) {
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
    EXPECT_EQ(mirror.table_count(), 2U);
}

TEST_F(MirrorTest, TakesATableWithTwoUsesAwayFromTheAgent) {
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

TEST_F(MirrorTest, MarksBelongToAddressesAndOutliveTables) {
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

TEST_F(MirrorTest, ARepeatedStoreIsDoneUpToTheEndOfTheTable) {
    constexpr Va code{0xffffffff81000000};
    constexpr Va alias{0xffff888000000000};
    const Gfn text = memory.allocate();
    memory[memory.slot(root, code)] = entry_to(text, VESPER_PRESENT);
    std::ranges::copy(bytes_of(rep_stosb), page_at(memory, text).begin());
    memory[leaf - 8] = 0xaabbccdd00;
    memory[leaf] = entry_to(first, code_flags);
    watch();

    Event event{.cr3 = address_of(root).value, .physical = leaf - 5, .linear = alias + 19};
    Registers& cpu = event.registers;
    cpu.rip = code;
    cpu.gpr[rdi] = event.linear->value;
    cpu.gpr[rcx] = page_size;
    Journal journal;
    EXPECT_EQ(TableWriter(memory, mirror, nullptr, journal).write(event),
              TableWriter::Outcome::relevant);
    mirror.commit();
    EXPECT_EQ(memory[leaf - 8], 0xccdd00U);
    EXPECT_EQ(memory[leaf], 0U);
    EXPECT_EQ(view[first], Access::rwx);
    EXPECT_EQ(std::tuple(cpu.rip, cpu.gpr[rdi], cpu.gpr[rcx]),
              std::tuple(code, alias.value + page_size, 19U));
}

// Random entries make every shape there is: shared tables, cycles, large pages, frames outside RAM.
TEST_F(MirrorTest, EqualsAFreshWalkAfterRandomWrites) {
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
        if (mirror.watches(table) && dice() % 8 != 0) {
            store(entry, value);
        } else {
            memory[entry] = value;
            mirror.resync(table);
            mirror.commit();
        }

        FakeView fresh_view;
        Rights fresh_rights(fresh_view);
        Mirror fresh(memory, fresh_rights, nullptr);
        Denier fresh_denier(fresh_rights);
        Mirror::Space fresh_space(fresh, fresh_denier);
        fresh_space.watch(root);
        fresh.commit();
        ASSERT_EQ(view.rights, fresh_view.rights) << "round " << round;
    }
}

TEST(Rights, AFrameLacksARightUntilItsLastHoldGoes) {
    FakeView view;
    Rights rights(view);
    auto one = rights.deny(first, Access::w);
    auto two = rights.deny(first, Access::wx);
    rights.commit();
    EXPECT_EQ(view[first], Access::r);
    two = {};
    rights.tighten();
    EXPECT_EQ(view[first], Access::r);
    rights.commit();
    EXPECT_EQ(view[first], Access::rx);
    one = {};
    rights.commit();
    EXPECT_TRUE(view.rights.empty());
}

TEST(Rights, AFormerTableStopsRaisingVeWhenItIsGuardedAsSomethingElse) {
    FakeView view;
    Rights rights(view);
    auto hold = rights.deny(first, Access::w, Rights::Faults::to_agent);
    rights.commit();
    hold = {};
    rights.commit();
    hold = rights.deny(first, Access::x);
    rights.commit();
    EXPECT_TRUE(view.convertible.empty());
}

} // namespace
} // namespace vesper
