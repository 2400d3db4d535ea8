// Where code comes from: who made memory executable, and which programs and files a process uses.
#include <sys/stat.h>

#include <gmock/gmock.h>

#include "engine/call_stack.hpp"
#include "model/linux_guest.hpp"
#include "policy/judge.hpp"

namespace vesper {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Provenance : public LinuxGuestTest {
protected:
    bool exec_is_refused(const LinuxModel::Program& caller, const LinuxModel::Library& file) {
        const Va binprm = model.make(64);
        model.set(binprm + at.execs.value().binprm_file, file.file);
        model.set(binprm + at.binprm_filename, model.make_copy("/started"));
        model.set(binprm + at.provenance.value().binprm_mm, caller.space.value);
        return is_refused(caller, at.execs.value().begin_new_exec, {binprm.value});
    }

    bool load_is_refused(const LinuxModel::Program& caller, const LinuxModel::Library& file) {
        return is_refused(caller, at.mmap_region,
                          {file.file.value, 0xc00000, page_size, lnx::vm_read | lnx::vm_exec, 1});
    }

    LinuxModel::Library library_with(uint64_t mode, uint64_t owner, uint64_t group,
                                     uint64_t acl = 0) {
        LinuxModel::Library file = model.add_library(fmt::format("l{}", count++), page_size, 2);
        model.set(file.inode + at.inode_mode, S_IFREG | mode);
        model.set(file.inode + at.provenance.value().inode_owner, owner);
        model.set(file.inode + at.provenance.value().inode_group, group);
        model.set(file.inode + at.provenance.value().inode_acl.value(), acl);
        return file;
    }

    const lnx::Layout& at = LinuxModel::layout();
    unsigned count = 0;
};

TEST_F(Provenance, NothingIsRefusedUnlessThePolicyAsks) {
    attach();
    EXPECT_FALSE(exec_is_refused(app, other_file));
    EXPECT_FALSE(load_is_refused(app, library_with(0777, 1000, 1000)));
    EXPECT_THAT(engine->new_alerts(), IsEmpty());
}

TEST_F(Provenance, AProcessMayStartOnlyItself) {
    attach("children: block");
    EXPECT_FALSE(exec_is_refused(app, app_file));
    EXPECT_FALSE(exec_is_refused(other, other_file));
    EXPECT_TRUE(exec_is_refused(app, other_file));
    EXPECT_THAT(engine->new_alerts(), ElementsAre(HasSubstr("starting /opt/other")));
}

TEST_F(Provenance, AFileIsRefusedIfAnyoneButRootCouldWriteIt) {
    constexpr uint64_t unread_acl = UINT64_MAX;
    attach("libraries: block");
    EXPECT_FALSE(load_is_refused(app, library_with(0644, 0, 0)));
    EXPECT_FALSE(load_is_refused(app, library_with(0664, 0, 0)));
    EXPECT_FALSE(load_is_refused(app, library_with(0644, 0, 50)));
    EXPECT_FALSE(load_is_refused(app, library_with(0664, 0, 0, unread_acl)));
    EXPECT_FALSE(load_is_refused(other, library_with(0666, 0, 0)));
    EXPECT_THAT(engine->new_alerts(), IsEmpty());
    EXPECT_TRUE(load_is_refused(app, library_with(0444, 1000, 0)));
    EXPECT_TRUE(load_is_refused(app, library_with(0664, 0, 50)));
    EXPECT_TRUE(load_is_refused(app, library_with(0646, 0, 0)));
    EXPECT_TRUE(load_is_refused(app, library_with(0664, 0, 0, model.make(8).value)));
}

TEST_F(Provenance, AFileThatCannotBeJudgedIsRefused) {
    attach("libraries: block");
    const LinuxModel::Library file = library_with(0644, 0, 0);
    const Va dentry{model.word(file.file + at.file_path + at.path_dentry)};
    model.set(dentry + at.dentry_parent, Va{0xffff900000000000});
    EXPECT_TRUE(load_is_refused(app, file));
    EXPECT_THAT(engine->new_alerts(), ElementsAre(HasSubstr(R"("cause":"guest_fault")")));
}

TEST_F(Provenance, AStackPointerAtTheEndOfAllAddressesCostsLittle) {
    attach();
    for (const uint64_t pointer : {0xffffffffffffd008, 0xfffffffffffff008}) {
        const CallStack stack(*engine->processes.with_root(app.root), {heap, Va{pointer}});
        EXPECT_THAT(stack.return_addresses(), IsEmpty());
    }
}

TEST_F(Provenance, EachCommandOfAShellIsAnAlert) {
    attach();
    const App rules =
        parse_policy("{version: 1, apps: {name: a, path: /a, children: audit}}", "").apps[0];
    for (const char* line : {"sh -c a", "sh -c b", "sh -c a"}) {
        engine->enforcer.decide(rules, os.describe(app.space),
                                {.kind = Operation::Kind::exec,
                                 .memory = Memory::any,
                                 .target = {.module = "/bin/sh"},
                                 .command_line = line});
    }
    EXPECT_THAT(engine->new_alerts(), ElementsAre(HasSubstr("sh -c a"), HasSubstr("sh -c b")));
}

// The modes under which memory may run, if this module made it executable in this way.
std::vector<std::string> modes_trusting(const std::string& module, Grant grant = {},
                                        Memory memory = Memory::private_memory) {
    std::vector<std::string> modes;
    for (const std::string mode : {"deny", "libraries", "engine", "allow"}) {
        const std::string text =
            fmt::format("{{version: 1, apps: {{name: a, path: /a, jit: {}{}}}}}", mode,
                        mode == "engine" ? ", engines: libxul.so" : "");
        const App app = parse_policy(text, "").for_guest("", "").apps.at(0);
        if (judge(app, {.memory = memory, .instruction = {.module = module}, .grant = grant})
                .action == Action::allow) {
            modes.push_back(mode);
        }
    }
    return modes;
}

TEST(Jit, EachModeTrustsMoreThanTheLast) {
    for (const char* generator : {"/usr/lib/libpcre2-8.so.0.11.2", "/usr/lib/libpcre.so.3.13.3",
                                  "/usr/lib/libffi.so.8.1.2", R"(C:\Python\DLLs\LIBFFI-8.DLL)"}) {
        EXPECT_THAT(modes_trusting(generator), ElementsAre("libraries", "engine", "allow"));
    }
    EXPECT_THAT(modes_trusting("/a", {.by_program = true}), ElementsAre("engine", "allow"));
    EXPECT_THAT(modes_trusting("/usr/lib/libxul.so"), ElementsAre("engine", "allow"));
    for (const char* stranger : {"/usr/lib/libother.so", "/usr/lib/libffi.so.d/other.so", ""}) {
        EXPECT_THAT(modes_trusting(stranger), ElementsAre("allow"));
    }
}

TEST(Jit, NoGrantorMakesTheHeapOrAStackRun) {
    const Grant on_heap{.by_program = true, .on_data = true};
    EXPECT_THAT(modes_trusting("/a", on_heap), ElementsAre("allow"));
    EXPECT_THAT(modes_trusting("/usr/lib/libffi.so.8", on_heap), ElementsAre("allow"));
    EXPECT_THAT(modes_trusting("/a", {.by_program = true}, Memory::stack), IsEmpty());
}

TEST(Jit, ACallThatAGeneratorPassesOnIsNotItsOwn) {
    EXPECT_THAT(modes_trusting("/usr/lib/libffi.so.8", {.indirect = true}), ElementsAre("allow"));
}

} // namespace
} // namespace vesper
