// What the engine offers to a protection.
#include <gmock/gmock.h>

#include "model/linux_guest.hpp"
#include "report/record.hpp"

namespace vesper {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// It counts the writes that it is asked about.
class Example final : public Protection {
public:
    Example() : Protection({.name = "example", .technique = {"T0000", "Example"}}) {}
    Action judge(const Rule& rule, const Operation& /*operation*/) const override {
        return rule.action;
    }
};

struct WriteCounter final : ProcessMonitor {
    static inline unsigned writes = 0;
    WriteResponse on_write(Event& /*event*/) override {
        writes++;
        return WriteResponse::retry;
    }
};

struct ExampleMonitor final : GuestMonitor {
    const Protection& protection() const override { return example; }
    std::unique_ptr<ProcessMonitor> attach(Process& /*process*/) override {
        return std::make_unique<WriteCounter>();
    }

    Example example;
};

class Protections : public LinuxGuestTest {
protected:
    void attach_with_example() {
        std::vector monitors(monitor_factories().begin(), monitor_factories().end());
        monitors.push_back([](const GuestContext&) -> std::unique_ptr<GuestMonitor> {
            return std::make_unique<ExampleMonitor>();
        });
        attach("", monitors);
    }

    // From a process whose executable cannot be read, so that nothing can be said about it.
    bool nameless_write_is_refused(const LinuxModel::Program& target) {
        model.set(Va{other.space.value} + at.mm_exe_file, Va{0xffff900000000000});
        return is_refused(other, at.access_remote_vm, {target.space.value, heap.value, 0, 8, 1});
    }

    const lnx::Layout& at = LinuxModel::layout();
};

TEST(Registry, NoTwoProtectionsShareANameAKeyOrAnOperation) {
    const std::vector<std::string_view> keys = protection_keys();
    EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), keys.size());
    for (const Protection* protection : protections()) {
        for (const Operation::Kind kind : protection->descriptor().operations) {
            EXPECT_EQ(&protection_against(kind), protection) << name_of(kind);
        }
    }
}

TEST_F(Protections, AnInjectionThatCannotBeJudgedIsRefused) {
    attach();
    EXPECT_TRUE(nameless_write_is_refused(app));
    EXPECT_THAT(engine->new_alerts(), ElementsAre(HasSubstr("write_remote on /opt/app (pid ")));
}

TEST_F(Protections, AnErrorRefusesNothingThatThePolicyWouldNotBlock) {
    const LinuxModel::Program bystander = spawn(other_file);
    attach("injection: audit");
    EXPECT_FALSE(nameless_write_is_refused(app));
    EXPECT_THAT(engine->new_alerts(), ElementsAre(HasSubstr(R"("cause":"guest_fault")")));
    EXPECT_FALSE(nameless_write_is_refused(bystander));
}

TEST_F(Protections, AWriteGoesOnlyToTheProcessThatOwnsItsFrame) {
    for (int i = 0; i < 8; i++) {
        spawn(app_file);
    }
    attach_with_example();
    ASSERT_EQ(engine->processes.size(), 9U);
    WriteCounter::writes = 0;
    EXPECT_FALSE(engine->writes(LinuxModel::event_of(other), map_private(app, base + page_size)));
    EXPECT_EQ(WriteCounter::writes, 1U);
}

TEST_F(Protections, AVerdictCanBeAboutTheWholeGuest) {
    attach();
    const Rule rule{&protection_named("hooks"), Action::kill};
    EXPECT_EQ(engine->enforcer.decide(
                  rule, {.kind = Operation::Kind::write, .memory = Memory::module_code}),
              Action::block);
    const std::vector<std::string> alerts = engine->new_alerts();
    ASSERT_THAT(alerts, ElementsAre(AllOf(HasSubstr("blocked: a write to module code"),
                                          Not(HasSubstr(R"("process")")))));
    EXPECT_FALSE(read_record(alerts[0]).value().alert.value().has_process());
}

} // namespace
} // namespace vesper
