#include "agent_rig.hpp"
#include "instructions.hpp"

namespace vesper {
namespace {

constexpr Va page{0x7f0000003000};
constexpr Va alias{0xffff888000000018};
constexpr Gfn known{100};
constexpr Gfn unknown{101};
constexpr uint64_t published_code = entry_to(known, VESPER_MARKED | VESPER_PUBLISHED | VESPER_CODE);
constexpr uint64_t published_data = entry_to(known, VESPER_MARKED | VESPER_PUBLISHED);

class Filter : public testing::Test, protected AgentRig {
protected:
    Filter() {
        for (unsigned level = 1; level <= VESPER_ROOT_LEVEL; level++) {
            watch(frame_of(memory.slot(root, page, level)), level);
        }
        place(code_of(mov_rsi_to_rdi));
    }

    int store(Gpa entry, uint64_t value) {
        frame.rip = code.value;
        frame.gpr[rdi] = alias.value;
        frame.gpr[rsi] = value;
        return write_fault(entry, alias);
    }

    bool forwards(uint64_t before, uint64_t after, Gpa entry) {
        memory[entry] = before;
        const unsigned earlier = forwarded;
        EXPECT_EQ(store(entry, after), VESPER_EXIT_EDIT);
        EXPECT_EQ(memory[entry], after);
        EXPECT_EQ(cpu.busy, 0U);
        return forwarded != earlier;
    }

    bool forwards(uint64_t before, uint64_t after, uint64_t leaf_mark = 0) {
        mark(vesper_entry_index(page.value, 1)) = leaf_mark;
        return forwards(before, after, leaf);
    }

    void expect_left_to_the_appliance(int exit) {
        EXPECT_EQ(exit, VESPER_EXIT_RETRY);
        EXPECT_NE(cpu.busy, 0U);
        EXPECT_EQ(memory[leaf], 0U);
    }

    Gpa leaf = memory.slot(root, page);
};

TEST_F(Filter, CompletesDataAndSwapEntriesAlone) {
    EXPECT_FALSE(forwards(0, entry_to(known, data_flags)));
    EXPECT_FALSE(forwards(entry_to(known, data_flags), entry_to(unknown, data_flags)));
    EXPECT_FALSE(forwards(entry_to(known, data_flags), 0xabcd00));
    EXPECT_FALSE(forwards(0xabcd00, 0, VESPER_MARKED));
    EXPECT_FALSE(
        forwards(entry_to(known, code_flags), entry_to(known, code_flags | VESPER_ACCESSED)));
}

TEST_F(Filter, ForwardsAnExecutableLeafComingAndGoing) {
    EXPECT_TRUE(forwards(0, entry_to(known, code_flags)));
    EXPECT_TRUE(forwards(entry_to(known, code_flags), 0));
    EXPECT_TRUE(forwards(entry_to(known, data_flags), entry_to(known, table_flags)));
}

TEST_F(Filter, MapsOnlyThePublishedFrameAndOnlyReadOnly) {
    EXPECT_FALSE(forwards(0, entry_to(known, code_flags), published_code));
    EXPECT_FALSE(forwards(entry_to(known, code_flags), 0, published_code));
    EXPECT_TRUE(forwards(0, entry_to(unknown, code_flags), published_code));
    EXPECT_TRUE(forwards(0, entry_to(known, table_flags), published_code));
    EXPECT_TRUE(forwards(0, entry_to(known, code_flags), published_data));
    EXPECT_TRUE(forwards(0, entry_to(Gfn{0}, code_flags), VESPER_MARKED));
}

TEST_F(Filter, ForwardsDataAtAMarkedAddress) {
    EXPECT_TRUE(forwards(0, entry_to(unknown, data_flags), published_data));
    EXPECT_TRUE(forwards(0, entry_to(known, data_flags), VESPER_MARKED));
    EXPECT_FALSE(forwards(0, entry_to(known, data_flags), published_data));
}

TEST_F(Filter, ForwardsEveryChangeAboveTheLeafButTheKernelsHalf) {
    const Gpa kernel_half = address_of(root) + 300 * sizeof(uint64_t);
    EXPECT_FALSE(forwards(0, entry_to(known, data_flags), kernel_half));
    for (const unsigned level : {2, 3, 4}) {
        EXPECT_TRUE(forwards(0, entry_to(known, data_flags), memory.slot(root, page, level)));
    }
}

TEST_F(Filter, DoesNotTakeSilenceForConsent) {
    cpu.answer = VESPER_STORED;
    appliance = [](Gpa, uint64_t, uint64_t) {};
    expect_left_to_the_appliance(store(leaf, entry_to(known, code_flags)));
}

TEST_F(Filter, StartsAgainIfTheEntryChangesMeanwhile) {
    place(code_of(xchg_rsi_with_rdi));
    memory[leaf] = entry_to(known, table_flags);
    appliance = [&](Gpa entry, uint64_t before, uint64_t after) {
        const bool raced = (before & VESPER_DIRTY) == 0;
        memory[entry] = raced ? before | VESPER_DIRTY : after;
        cpu.answer = raced ? VESPER_RACED : VESPER_STORED;
    };
    EXPECT_EQ(store(leaf, 0), VESPER_EXIT_RETRY);
    EXPECT_EQ(cpu.busy, 0U);
    EXPECT_EQ(store(leaf, 0), VESPER_EXIT_EDIT);
    EXPECT_EQ(frame.gpr[rsi], entry_to(known, table_flags | VESPER_DIRTY));
}

TEST_F(Filter, LeavesAnInstructionWhoseBytesChanged) {
    code_bytes()[1] ^= 1;
    expect_left_to_the_appliance(store(leaf, 2));
}

TEST_F(Filter, LeavesAnInstructionWhosePageWasReplaced) {
    EXPECT_EQ(store(leaf, 0), VESPER_EXIT_EDIT);
    memory[memory.slot(root, code)] = entry_to(memory.allocate(), table_flags);
    expect_left_to_the_appliance(store(leaf, 2));
}

TEST_F(Filter, LeavesAnUnknownInstruction) {
    site().rip = 0;
    expect_left_to_the_appliance(store(leaf, 2));
}

TEST_F(Filter, LeavesAStoreFromUserModeOrUnderTheTrapFlag) {
    frame.cs = 0x33;
    expect_left_to_the_appliance(store(leaf, 2));
    frame.cs = 0x10;
    frame.rflags |= VESPER_TF;
    expect_left_to_the_appliance(store(leaf, 2));
}

TEST_F(Filter, LeavesAStoreThatIsSplit) {
    frame.gpr[rsi] = ~0ULL;
    frame.gpr[rdi] = alias.value + 4;
    expect_left_to_the_appliance(write_fault(leaf + 4, alias + 4));
    frame.gpr[rdi] = alias.value - 4;
    expect_left_to_the_appliance(write_fault(leaf, alias));
}

TEST_F(Filter, WritesNothingButWatchedTables) {
    const Gpa elsewhere = address_of(unknown);
    expect_left_to_the_appliance(store(elsewhere, 2));
    EXPECT_EQ(memory[elsewhere], 0U);
}

TEST_F(Filter, ReadsRegistersThatStraddleTwoPages) {
    stack_offset = page_size - 7 * sizeof(uint64_t);
    EXPECT_FALSE(forwards(0, entry_to(known, data_flags)));
}

TEST_F(Filter, SetsAccessedAtEveryLevelAndDirtyOnlyWhenAskedAgain) {
    memory[leaf] = entry_to(known, data_flags);
    walker_fault(leaf, page);
    EXPECT_EQ(cpu.busy, 0U);
    for (const unsigned level : {1, 2, 3, 4}) {
        EXPECT_EQ(memory[memory.slot(root, page, level)] & (VESPER_ACCESSED | VESPER_DIRTY),
                  VESPER_ACCESSED);
    }
    walker_fault(leaf, page);
    EXPECT_EQ(memory[leaf], entry_to(known, data_flags | VESPER_ACCESSED | VESPER_DIRTY));
    walker_fault(leaf, page);
    EXPECT_NE(cpu.busy, 0U); // That pass changed nothing.
}

TEST_F(Filter, NeverDirtiesAReadOnlyPage) {
    memory[leaf] = entry_to(known, code_flags);
    walker_fault(leaf, page);
    walker_fault(leaf, page);
    EXPECT_EQ(memory[leaf], entry_to(known, code_flags | VESPER_ACCESSED));
}

TEST_F(Filter, DirtiesALargePage) {
    const Gpa large = memory.slot(root, page, 2);
    memory[large] = entry_to(Gfn{512}, data_flags | VESPER_LARGE);
    walker_fault(large, page);
    walker_fault(large, page);
    EXPECT_NE(memory[large] & VESPER_DIRTY, 0U);
}

TEST_F(Filter, PassesOverAHookForAnotherSpaceUnlessItCannotTell) {
    site() = {.rip = code.value, .kind = VESPER_SITE_HOOK, .length = 3};
    site().hook = {.gpr = rdi, .space = VESPER_SPACE_AT_VALUE, .indirect = 1, .offset = 16};
    const Va other_root = stack + page_size;
    VirtualMemory(memory, root).word(stack + 16) = other_root.value;
    const auto outcome = [&](Va object) {
        frame.rip = code.value;
        frame.gpr[rdi] = object.value;
        return enter();
    };
    EXPECT_EQ(outcome(stack), VESPER_EXIT_EDIT);
    EXPECT_EQ(outcome(stack - page_size), VESPER_EXIT_TRAP);
    watch(frame_of(VirtualMemory(memory, root).translate(other_root)), VESPER_ROOT_LEVEL);
    EXPECT_EQ(outcome(stack), VESPER_EXIT_TRAP);
}

TEST_F(Filter, PassesOverAHookUnlessBothOfItsTestsHold) {
    site() = {.rip = code.value, .kind = VESPER_SITE_HOOK, .length = 3};
    site().hook = {.mask = 4, .gpr = rcx, .space = VESPER_OWN_SPACE};
    frame.gpr[rcx] = 5;
    EXPECT_EQ(enter(), VESPER_EXIT_TRAP);

    frame.gpr[rcx] = 3;
    EXPECT_EQ(enter(), VESPER_EXIT_EDIT);
    EXPECT_EQ(frame.rip, code.value + 3);

    frame.rip = code.value;
    frame.gpr[rcx] = 5;
    watch(root, 0);
    EXPECT_EQ(enter(), VESPER_EXIT_EDIT);
}

TEST(Decoder, RefusesWhatTheFilterCannotDo) {
    int count = 0;
    for (const uint8_t* sample = unsupported_stores; *sample != 0; sample += *sample + 1) {
        EXPECT_FALSE(decode_store(code_of(sample))) << "sample " << count;
        count++;
    }
    EXPECT_EQ(count, 12);
    EXPECT_FALSE(decode_store(code_of(mov_rsi_to_rdi).first(2)));
}

} // namespace
} // namespace vesper
