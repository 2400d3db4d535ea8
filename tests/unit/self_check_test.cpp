#include "engine/self_check.hpp"

#include <gmock/gmock.h>

#include "fakes.hpp"

namespace vesper {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr Va generated{0x7f0000003000};
constexpr Va code = generated + page_size;
constexpr Va imports = code + page_size;
constexpr Va unused = imports + page_size;
constexpr Gfn generated_frame{200};
constexpr Gfn code_frame{201};
constexpr Gfn imports_frame{202};
constexpr Gfn other_frame{203};
constexpr uint64_t published = VESPER_MARKED | VESPER_PUBLISHED;

// A sound process with one page of each kind. Each test spoils one thing.
class SelfCheckTest : public testing::Test, protected PageTableMonitor::LeafObserver {
protected:
    SelfCheckTest() {
        memory[memory.slot(root, generated)] = entry_to(generated_frame, code_flags);
        memory[memory.slot(root, code)] = entry_to(code_frame, code_flags);
        memory[memory.slot(root, imports)] = entry_to(imports_frame, data_flags);
        copies.put(imports, permissions.deny(imports_frame, Access::w));
        space.mark(code, std::array{entry_to(code_frame, published | VESPER_CODE),
                                    entry_to(imports_frame, published)});
        space.watch(root);
        page_tables.commit();
    }

    void mapped(const PageTableMonitor::Leaf& leaf) override {
        denied.put(leaf.range.begin, permissions.deny(leaf.first_frame, Access::x));
    }
    void unmapped(Range range) override { denied.drop(range); }

    SelfCheck checked() {
        SelfCheck check(memory, [this](Gfn frame) {
            return module_guard && frame == code_frame ? Access::w : Access::none;
        });
        check.check_process({"app",
                             {root},
                             space,
                             &denied,
                             copies,
                             [this](Va, Gfn) { return jit; },
                             [](Va, Gfn) { return true; }});
        for (Gfn frame; frame.value < FakeMemory::frame_count; frame += 1) {
            check.check_guest_frame(frame, view[frame]);
        }
        return check;
    }
    std::vector<std::string> findings() { return checked().findings(); }

    FakeMemory memory;
    FakeView view;
    Permissions permissions{view};
    PageTableMonitor page_tables{memory, permissions, nullptr};
    FrameOwners index;
    PageRestrictions denied{index};
    PageRestrictions copies{index};
    PageTableMonitor::Space space{page_tables, *this};
    Gfn root = memory.allocate();
    Permissions::Restriction module_guard = permissions.deny(code_frame, Access::w);
    bool jit = false;
};

TEST_F(SelfCheckTest, FindsNothingInASoundProcess) {
    EXPECT_THAT(findings(), IsEmpty());
}

TEST_F(SelfCheckTest, FindsATableThatTheMonitorMissed) {
    memory.slot(root, generated + 512 * page_size);
    EXPECT_THAT(findings(), Contains("app: table 0x5 maps 0x7f0000200000, but is not monitored"));
}

TEST_F(SelfCheckTest, FindsATableThatTheMonitorKept) {
    memory[memory.slot(root, generated, 2)] = 0;
    EXPECT_THAT(findings(), Contains(HasSubstr("table 0x4 is monitored, but no longer maps")));
}

TEST_F(SelfCheckTest, FindsARootThatHasMoved) {
    root = memory.allocate();
    EXPECT_THAT(findings(), Contains("app: table 0x5 maps 0x0, but is not monitored"));
}

TEST_F(SelfCheckTest, FindsAnExecutablePageWithNoVerdictUnlessThePolicyAllowsIt) {
    memory[memory.slot(root, unused)] = entry_to(other_frame, code_flags);
    EXPECT_THAT(findings(), ElementsAre("app: frame 0xcb at 0x7f0000006000 is executable, but "
                                        "neither guarded code nor denied"));
    jit = true;
    EXPECT_THAT(findings(), IsEmpty());
}

TEST_F(SelfCheckTest, FindsExecutableImportTablesAndAnotherFrameInPlaceOfCode) {
    memory[memory.slot(root, imports)] = entry_to(imports_frame, code_flags);
    memory[memory.slot(root, code)] = entry_to(other_frame, code_flags);
    EXPECT_THAT(findings(), ElementsAre(HasSubstr("0xcb at 0x7f0000004000 is executable"),
                                        HasSubstr("0xca at 0x7f0000005000 is executable")));
}

TEST_F(SelfCheckTest, LooksAtEveryPageOfALargeOneAndShortensALongList) {
    const Gpa entry = memory.slot(root, Va{0x200000}, 2);
    space.unwatch();
    space.watch(root);
    page_tables.commit();
    memory[entry] = entry_to(Gfn{512}, code_flags | VESPER_LARGE);
    EXPECT_EQ(findings().size(), 33);
    EXPECT_EQ(findings().back(), "and 480 more");
}

TEST_F(SelfCheckTest, FindsADenialThatOutlivedItsMapping) {
    memory[memory.slot(root, generated)] = 0;
    EXPECT_THAT(findings(), ElementsAre(HasSubstr("0xc8 is denied, but is not executable at"),
                                        HasSubstr("0xc8 is rw- in the guest's view")));
}

TEST_F(SelfCheckTest, FindsAMarkedPageThatIsNotGuarded) {
    memory[memory.slot(root, imports)] = entry_to(other_frame, data_flags);
    EXPECT_THAT(findings(), ElementsAre(HasSubstr("0xcb at 0x7f0000005000 is marked, but not")));
}

TEST_F(SelfCheckTest, FindsAPublishedFrameWhoseGuardHasGone) {
    module_guard = {};
    permissions.commit();
    EXPECT_THAT(findings(), ElementsAre(HasSubstr("0xc9 at 0x7f0000004000 is published, but")));
}

TEST_F(SelfCheckTest, FindsRightsThatXenHasLost) {
    view.permissions.erase(root);
    view.permissions.erase(generated_frame);
    view.permissions.erase(imports_frame);
    EXPECT_THAT(findings(),
                ElementsAre("frame 0x1 is rwx in the guest's view, and should be r-x",
                            "frame 0xc8 is rwx in the guest's view, and should be rw-",
                            "frame 0xca is rwx in the guest's view, and should be r-x"));
}

TEST_F(SelfCheckTest, FindsAFrameThatIsRestrictedForNobody) {
    const auto leaked = permissions.deny(other_frame, Access::w);
    permissions.commit();
    EXPECT_THAT(findings(),
                ElementsAre("frame 0xcb is r-x in the guest's view, and should be rwx"));
}

TEST_F(SelfCheckTest, FindsMoreInTheAgentsViewThanWritableTables) {
    SelfCheck check = checked();
    check.check_agent_frame(root, Access::rw);
    check.check_agent_frame(other_frame, Access::r);
    check.check_agent_frame(root, Access::rwx);
    check.check_agent_frame(other_frame, Access::rw);
    EXPECT_THAT(check.findings(), ElementsAre("frame 0x1 is rwx in the agent's view",
                                              "frame 0xcb is rw- in the agent's view"));
}

} // namespace
} // namespace vesper
