#include "agent/fence.hpp"
#include "fakes.hpp"
#include "vesper/abi.h"

namespace vesper {
namespace {

struct Fence : testing::Test {
    static constexpr Gfn table{7};
    static constexpr Gfn other{8};

    Fence() {
        fence.allow(table);
        fence.allow(other);
        fence.commit();
    }

    void announce(Gfn frame) { reinterpret_cast<vesper_cpu&>(cpus[1]).writing = frame.value; }

    FakeView view;
    alignas(vesper_cpu) std::array<Page, 2> cpus{};
    WriteFence fence{view, cpus};
};

TEST_F(Fence, AWriteUnderOldRulesFaultsForAsLongAsItIsAnnounced) {
    announce(table);
    fence.cut_off(table);
    fence.cut_off(other);
    EXPECT_EQ(view[table], Access::r);
    EXPECT_EQ(view[other], Access::rw);

    fence.forbid(table);
    fence.commit();
    fence.allow(table);
    fence.commit();
    EXPECT_EQ(view[table], Access::r);

    announce(Gfn{});
    fence.commit();
    EXPECT_EQ(view[table], Access::rw);
}

TEST_F(Fence, ATableThatWasForbiddenMeanwhileStaysReadOnly) {
    announce(table);
    fence.forbid(table);
    fence.cut_off(table);
    fence.commit();
    announce(Gfn{});
    fence.commit();
    EXPECT_EQ(view[table], Access::r);
}

TEST_F(Fence, AnAnnouncementThatNeverEndsCostsOneCall) {
    unsigned calls = 0;
    view.on_set = [&](Gfn /*frame*/, Access /*access*/) { calls++; };
    announce(table);
    for (int i = 0; i < 10000; i++) {
        fence.cut_off(table);
        fence.commit();
    }
    EXPECT_EQ(calls, 1U);
}

} // namespace
} // namespace vesper
