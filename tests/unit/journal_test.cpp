#include <csignal>
#include <filesystem>
#include <numeric>
#include <sys/wait.h>

#include <gmock/gmock.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "fakes.hpp"
#include "guest/journal_file.hpp"
#include "memory/patches.hpp"
#include "memory/virtual_memory.hpp"
#include "trap/pending_replies.hpp"

namespace vesper {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

const std::string uuid = "5a53a1c0-0000-4000-8000-000000000007";

struct Stored : testing::Test {
    const std::string folder = testing::TempDir() + "journals-" + std::to_string(getpid());
    const std::string path = JournalFile::path_of(folder, uuid, 7);

    void SetUp() override { std::filesystem::create_directory(folder); }
    void TearDown() override { std::filesystem::remove_all(folder); }

    void store(const std::vector<uint64_t>& words) const {
        replace_file(path, {reinterpret_cast<const char*>(words.data()), words.size() * 8});
    }
};

// Each word holds its own number. A later release must read this file as this one does.
std::vector<uint64_t> version_1() {
    std::vector<uint64_t> words(2687);
    std::iota(words.begin(), words.end(), 0);
    std::memcpy(words.data(), "VESPERJ\n", 8);
    return words;
}

// It was left with a paused guest, an open ring, a patch and one pending reply.
TEST_F(Stored, OneThatRelease03WroteOpens) {
    std::filesystem::copy_file(VESPER_STORED_FILES "/journal-0.3.0", path);
    JournalFile file(folder, uuid, 7);
    const Journal& journal = file.journal();
    EXPECT_EQ(journal.pause, Journal::Pause::ours);
    EXPECT_EQ(journal.ring, Journal::Ring::open);
    EXPECT_EQ(journal.reserved, (Frames{Gfn{0x180000}, Gfn{0x180040}}));
    EXPECT_TRUE(has_pending_replies(journal));
    EXPECT_EQ(journal.pending_replies[0].next_rip, Va{0x3000});
    EXPECT_EQ(journal.patches[0].address, Gpa{0x5000});
    EXPECT_EQ(journal.gate_hooks.back().frame, Gfn{6});
}

TEST_F(Stored, Version1OpensWhole) {
    store(version_1());
    JournalFile file(folder, uuid, 7);
    const Journal& j = file.journal();
    const PendingReply& pending = j.pending_replies[1];
    const std::vector<uint64_t> read = {j.protected_at,
                                        uint64_t(j.pause),
                                        j.limit.own,
                                        j.limit.previous,
                                        j.limit.latest,
                                        uint64_t(j.ring),
                                        j.reserved.begin.value,
                                        j.reserved.end.value,
                                        j.pool_bytes,
                                        j.begun,
                                        j.answered,
                                        j.answers[1].event,
                                        j.answers[1].digest,
                                        uint64_t(j.store.state),
                                        j.store.event,
                                        j.store.entry.value,
                                        j.store.before,
                                        j.store.after,
                                        j.store.completion.rip.value,
                                        j.store.answer.value,
                                        pending.rip.value,
                                        pending.rsp,
                                        pending.next_rip.value,
                                        pending.next_rsp,
                                        pending.gpr,
                                        pending.value,
                                        pending.rflags,
                                        pending.opened,
                                        pending.closed,
                                        j.patches[1].address.value,
                                        j.patches[1].original,
                                        j.patches[1].patched,
                                        j.gate.page.value,
                                        j.gate.root,
                                        j.gate.code.begin.value,
                                        j.gate.stacks.begin.value,
                                        j.gate.enter_view,
                                        j.gate.enter_space,
                                        j.gate.left_view,
                                        j.gate.trap,
                                        j.gate.abort,
                                        j.gate_hooks[1].after_entry.value,
                                        j.gate_hooks[1].frame.value};
    EXPECT_THAT(read, testing::ElementsAreArray<uint64_t>(
                          {2,    3,    4,    5,    6,    7,    8,    9,    10,   11,   12,
                           15,   16,   269,  270,  271,  272,  273,  274,  283,  293,  294,
                           295,  296,  297,  298,  299,  300,  301,  2591, 2592, 2593, 2612,
                           2613, 2614, 2616, 2618, 2619, 2620, 2621, 2622, 2625, 2626}));
}

TEST_F(Stored, OneThatIsDamagedOrOfALaterVersionIsRefusedAndKept) {
    std::vector<uint64_t> later = version_1();
    later[1] = 2;
    std::vector<uint64_t> cut = version_1();
    cut.pop_back();
    for (const auto& words : {later, cut}) {
        store(words);
        EXPECT_THAT([&] { JournalFile(folder, uuid, 7); },
                    ThrowsMessage<Error>(HasSubstr("damaged, or a later release")));
        EXPECT_EQ(std::filesystem::file_size(path), words.size() * 8);
    }
}

TEST_F(Stored, OnlyOneOwnerHasItAndItGoesWhenTheGuestIsClean) {
    {
        const JournalFile file(folder, uuid, 7);
        EXPECT_THROW(JournalFile(folder, uuid, 7), JournalFile::InUse);
        EXPECT_FALSE(JournalFile::abandoned(folder, uuid, 7));
    }
    EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(Stored, WhatAKilledProcessNotedIsThereForTheNext) {
    if (fork() == 0) {
        JournalFile file(folder, uuid, 7);
        note(file.journal().pool_bytes, 42);
        raise(SIGKILL);
    }
    wait(nullptr);
    EXPECT_TRUE(JournalFile::abandoned(folder, uuid, 7));
    EXPECT_EQ(JournalFile(folder, uuid, 7).journal().pool_bytes, 42U);
    EXPECT_TRUE(std::filesystem::exists(path));
}

struct PendingReplies : testing::Test {
    FakeMemory memory;
    Journal journal{.begun = 5, .answered = 4};
    const PendingReply pending{.rip = Va{0x10},
                               .rsp = 0x800,
                               .next_rip = Va{0x20},
                               .next_rsp = 0x810,
                               .gpr = rax,
                               .value = 9};

    bool arrives(uint64_t stack = 0x800, bool user_mode = false) {
        Event event{.user_mode = user_mode, .registers = {.rip = pending.rip}};
        event.registers.gpr[rsp] = stack;
        journal.begun = journal.answered + 1;
        return complete_reply(journal, event) && event.registers.rip == pending.next_rip &&
               event.registers.gpr[rsp] == pending.next_rsp &&
               event.registers.gpr[rax] == pending.value;
    }

    bool owed_after_dying(Journal::Store::State state, uint64_t entry) {
        table_at(memory, Gfn{3})[1] = entry;
        discard_pending_replies(journal);
        journal.store = {state, 5, Gpa{0x3008}, 0x7003, 0x9003, pending};
        return inherit_pending_replies(journal, memory).has_value() && has_pending_replies(journal);
    }
};

TEST_F(PendingReplies, ArePaidOnceAndOnlyToTheirOwnThread) {
    ASSERT_TRUE(record_reply(journal, pending));
    journal.answered = journal.begun;
    EXPECT_FALSE(arrives(0x900));
    EXPECT_FALSE(arrives(0x800, true));
    EXPECT_TRUE(arrives());
    EXPECT_FALSE(has_pending_replies(journal));
}

TEST_F(PendingReplies, AreNeitherMadeNorPaidByAnEventThatWentUnanswered) {
    record_reply(journal, pending);
    inherit_pending_replies(journal, memory);
    EXPECT_FALSE(has_pending_replies(journal));

    journal.begun++;
    record_reply(journal, pending);
    journal.answered = journal.begun;
    ASSERT_TRUE(arrives());
    inherit_pending_replies(journal, memory);
    EXPECT_TRUE(arrives());
}

TEST_F(PendingReplies, HaveALimitAndTheirSlotsAreUsedAgain) {
    PendingReply other = pending;
    for (size_t i = 0; i < journal.pending_replies.size(); i++, other.rsp += 16) {
        ASSERT_TRUE(record_reply(journal, other));
    }
    journal.answered = journal.begun;
    ASSERT_TRUE(arrives());
    EXPECT_FALSE(record_reply(journal, other));
    journal.answered = journal.begun;
    EXPECT_TRUE(record_reply(journal, other));
}

TEST_F(PendingReplies, IncludeAStoreExactlyIfItWasMade) {
    using enum Journal::Store::State;
    EXPECT_FALSE(owed_after_dying(not_made, 0x9003));
    EXPECT_FALSE(owed_after_dying(trying, 0x7003));
    EXPECT_FALSE(owed_after_dying(trying, 0x7023));
    EXPECT_TRUE(owed_after_dying(trying, 0x9063));
    EXPECT_TRUE(owed_after_dying(made, 0));
    journal.answered = 5;
    EXPECT_FALSE(owed_after_dying(made, 0x9003));
}

TEST(Patches, AreUndoneFromTheJournalAloneUnlessTheGuestHasChangedThem) {
    FakeMemory memory;
    Journal journal;
    uint64_t* words = table_at(memory, Gfn{3});
    words[0] = words[1] = 1;
    Patches patches(memory, journal);
    patches.add(Gpa{0x3000}, 2);
    patches.add(Gpa{0x3008}, 2);
    words[1] = 3;
    Journal copy = journal;
    Patches::undo(memory, copy);
    EXPECT_EQ(std::pair(words[0], words[1]), std::pair(1UL, 3UL));
}

} // namespace
} // namespace vesper
