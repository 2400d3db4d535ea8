#include <gmock/gmock.h>

#include "fakes.hpp"
#include "memory/page_table_monitor.hpp"
#include "track/dirty_log.hpp"
#include "track/steadiness.hpp"
#include "track/working_set.hpp"
#include "vesper/dirty.h"

namespace vesper {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr Va program{0x400000};
constexpr Va data{0x7f0000003000};
constexpr uint64_t clean = entry_to(Gfn{200}, data_flags | VESPER_ACCESSED);
constexpr uint64_t dirty = clean | VESPER_DIRTY;
constexpr uint64_t in_swap = 0xabcd00;

TEST(LogEntry, IsForWhateverCouldMakeAPageReadDifferently) {
    const auto entry = [](uint64_t before, uint64_t after) {
        return vesper_log_entry(data.value + 8, 1, before, after);
    };
    for (const auto& [before, after] :
         std::initializer_list<std::pair<uint64_t, uint64_t>>{{clean, dirty},
                                                              {0, dirty},
                                                              {clean, 0},
                                                              {clean, clean + page_size},
                                                              {clean, in_swap},
                                                              {in_swap, clean},
                                                              {in_swap, 0},
                                                              {0, in_swap}}) {
        EXPECT_EQ(entry(before, after), data.value | 1) << before << ' ' << after;
    }
    EXPECT_EQ(entry(0, clean), data.value | 1 | VESPER_ENTRY_FRESH);
    EXPECT_EQ(entry(dirty, clean), 0U);
    EXPECT_EQ(entry(dirty, dirty & ~(VESPER_WRITABLE | VESPER_ACCESSED)), 0U);
    EXPECT_EQ(entry(in_swap, in_swap), 0U);
    EXPECT_EQ(vesper_log_entry(data.value, 2, clean, dirty), 0U); // It links a table.
}

struct Bystander final : PageTableMonitor::LeafObserver {
    void mapped(const PageTableMonitor::Leaf& /*leaf*/) override {}
    void unmapped(Range /*range*/) override {}
};

class Tracked : public testing::Test {
protected:
    static constexpr Gfn ring{250};

    void start(uint64_t table_limit = 100) {
        Limits limits;
        limits.tracked_tables = table_limit;
        quota = std::make_shared<Quota>(std::make_shared<Budget>(memory, limits), "app");
        space.emplace(page_tables, bystander, quota);
        Coverage coverage;
        coverage.narrow();
        coverage.add(page_range(program));
        space->narrow(coverage);
        space->watch(root);
        space->set_table_observer(log.get());
        page_tables.commit();
    }

    void store(Gpa entry, uint64_t value) {
        page_tables.store(entry, memory[entry], value);
        page_tables.commit();
    }

    std::vector<uint64_t> entries() {
        const uint64_t* words = table_at(memory, ring);
        return {words + VESPER_LOG_RING, words + VESPER_LOG_RING + words[VESPER_LOG_HEAD]};
    }

    uint64_t pulse() {
        store(address_of(root), memory[address_of(root)]);
        return table_at(memory, ring)[VESPER_LOG_PULSE];
    }

    FakeMemory memory;
    FakeView view;
    Permissions permissions{view};
    PageTableMonitor page_tables{memory, permissions, nullptr};
    DirtyLogs logs{memory, permissions, nullptr};
    std::unique_ptr<DirtyLog> log = logs.open(address_of(ring).value);
    Bystander bystander;
    std::shared_ptr<Quota> quota;
    std::optional<PageTableMonitor::Space> space;
    Gfn root = memory.allocate();
    Gpa code_leaf = memory.slot(root, program);
    Gpa leaf = memory.slot(root, data);
};

TEST_F(Tracked, TablesOfDataAreWatchedOnlyWhileThereIsALog) {
    start();
    EXPECT_EQ(page_tables.table_count(), 7U);
    store(leaf, dirty);
    EXPECT_THAT(entries(), ElementsAre(data.value | 1));
    EXPECT_EQ(pulse(), 1U);
    space->set_table_observer(nullptr);
    page_tables.commit();
    EXPECT_EQ(page_tables.table_count(), 4U);
    EXPECT_EQ(permissions.allowed(frame_of(leaf)), Access::rwx);
    EXPECT_EQ(permissions.allowed(frame_of(code_leaf)), Access::rx);
    EXPECT_EQ(pulse(), 1U);
}

TEST_F(Tracked, ATableThatMovesHasEachOfItsPagesLoggedAtBothPlaces) {
    constexpr uint64_t distance = 2 << 20;
    memory[leaf] = dirty;
    start();
    EXPECT_THAT(entries(), IsEmpty());
    const Gpa from = memory.slot(root, data, 2);
    const uint64_t table = memory[from];
    store(from, 0);
    store(memory.slot(root, data + distance, 2), table);
    EXPECT_THAT(entries(), ElementsAre(data.value | 1, (data.value + distance) | 1));
}

TEST_F(Tracked, PastItsLimitTheLogEndsAndProtectionIsWhole) {
    start(3);
    EXPECT_TRUE(log->kept());
    const uint64_t before = pulse();
    store(memory.slot(root, data + (2 << 20), 2), entry_to(memory.allocate(), table_flags));
    EXPECT_FALSE(log->kept());
    EXPECT_EQ(pulse(), before);
    EXPECT_FALSE(quota->degraded());
    EXPECT_TRUE(page_tables.watches(frame_of(code_leaf)));
}

TEST_F(Tracked, AStoreThatWasNotSeenOverflowsIt) {
    start();
    page_tables.resync(frame_of(leaf));
    EXPECT_GT(table_at(memory, ring)[VESPER_LOG_HEAD], VESPER_LOG_CAPACITY(0));
}

TEST_F(Tracked, NoLogLiesInATableInAnotherLogOrOutsideRam) {
    start();
    for (const uint64_t block :
         {address_of(root).value, address_of(ring - 2).value + 2, address_of(Gfn{255}).value + 1,
          address_of(Gfn{100}).value + 4095, ~uint64_t{0} << 12}) {
        EXPECT_THROW(logs.open(block), GuestFault) << block;
    }
    std::vector<std::unique_ptr<DirtyLog>> more;
    while (auto next = logs.open(address_of(Gfn{100} + more.size()).value)) {
        more.push_back(std::move(next));
    }
    EXPECT_EQ(more.size() + 1, 63U);
}

TEST(WorkingSet, CountsASharedFrameOnceAndClearsOnlyAccessedBits) {
    FakeMemory memory;
    const std::vector roots = {memory.allocate(), memory.allocate()};
    WorkingSet set(memory, FakeMemory::frame_count, WorkingSet::Key::frame, 2, [] {});
    const Gpa cold = memory.slot(roots[0], data + page_size);
    memory[cold] = dirty + page_size;
    std::vector<uint64_t> hot;
    for (int sample = 0; sample < 4; sample++) {
        for (const Gfn root : roots) {
            memory[memory.slot(root, data)] = dirty;
        }
        const WorkingSet::Count count = set.sample(roots);
        EXPECT_EQ(count.mapped, 2U);
        hot.push_back(count.hot);
    }
    EXPECT_THAT(hot, ElementsAre(0, 0, 1, 1));
    EXPECT_EQ(memory[cold], (dirty + page_size) & ~VESPER_ACCESSED);
}

TEST(WorkingSet, TheKernelsFootprintLeavesOutItsMappingOfAllRam) {
    FakeMemory memory;
    const Gfn root = memory.allocate();
    for (uint64_t frame = 0; frame < FakeMemory::frame_count; frame++) {
        memory[memory.slot(root, Va{0xffff888000000000} + frame * page_size)] =
            entry_to(Gfn{frame}, VESPER_PRESENT);
    }
    for (uint64_t page = 0; page < 20; page++) { // Ten frames, twice.
        memory[memory.slot(root, Va{0xffffffff81000000} + page * page_size)] =
            entry_to(Gfn{100 + page % 10}, VESPER_PRESENT);
    }
    memory[address_of(root) + 300 * 8UL] = entry_to(root, table_flags); // As Windows does.
    WorkingSet set(memory, FakeMemory::frame_count, WorkingSet::Key::frame, 1, [] {});
    EXPECT_EQ(set.kernel_footprint(root), 10U + 7);
}

TEST(Steadiness, NeedsAWholeWindowWithNextToNoGrowth) {
    Steadiness steadiness(2);
    EXPECT_FALSE(steadiness.add(0, 5000));
    EXPECT_FALSE(steadiness.add(1, 10000));
    EXPECT_FALSE(steadiness.add(2, 10000));
    EXPECT_FALSE(steadiness.add(3, 10011));
    EXPECT_FALSE(steadiness.add(4, 10011));
    EXPECT_TRUE(steadiness.add(5, 10020));
}

} // namespace
} // namespace vesper
