// Past each limit, a process is reported, and it and the others keep what protection they can.
#include <gmock/gmock.h>

#include "model/linux_model.hpp"
#include "model/model_engine.hpp"
#include "os/linux/linux.hpp"
#include "os/linux/regions.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier): ASan's, so only the sanitised build has it.
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace vesper {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Program = LinuxModel::Program;
using Library = LinuxModel::Library;

constexpr uint64_t table_span = VESPER_ENTRIES * page_size;
constexpr Va image_base{0x400000};
constexpr Range heap{Va{1 << 30}, Va{uint64_t{1} << 40}};

class Limit : public testing::Test {
protected:
    explicit Limit(uint64_t frames = 1024) : model(frames) {}

    void TearDown() override {
        engine->release();
        EXPECT_EQ(engine->view.permissions.size(), 1U); // The hooked frame.
        for (size_t i = 0; i < resource_count; i++) {
            EXPECT_EQ(engine->processes.budget().used(Resource(i)), 0U) << limits.kept.at(i).unit;
        }
    }

    Program spawn(const Library& executable) {
        Program program = model.add_program(executable);
        model.map_code(program, executable, image_base);
        model.map(program, heap, lnx::vm_read | lnx::vm_write | lnx::vm_exec);
        return program;
    }

    void start(const Program& program) {
        engine->handle([&] { engine->dispatcher.started(os.describe(program.space)); });
    }

    void attach() {
        engine.emplace(model, os, policy, limits);
        engine->attach();
    }

    // Maps a frame executable, and fetches from it.
    bool runs(const Program& program, Va address, Gfn frame) {
        engine->store(program.root, address, entry_to(frame, code_flags));
        return engine->runs(LinuxModel::event_of(program), address);
    }

    bool runs_data(const Program& program, Va address = heap.begin) {
        const bool ran = runs(program, address, model.private_frame());
        EXPECT_EQ(engine->new_alerts().size(), ran ? 0U : 1U);
        return ran;
    }

    // As copy-on-write does to a page of its code.
    Gfn copy_code(const Program& program, uint64_t page) {
        const Gfn frame = model.private_frame();
        engine->store(program.root, image_base + page * page_size, entry_to(frame, code_flags));
        return frame;
    }

    bool guarded(Gfn frame) { return !includes(engine->view[frame], Access::w); }

    void expect_report(const std::string& limit) {
        EXPECT_THAT(
            engine->new_alerts(),
            ElementsAre(AllOf(HasSubstr(R"("action":"degraded")"), HasSubstr("/opt/hog (pid "),
                              HasSubstr("past the limit of " + limit))));
        EXPECT_EQ(engine->counters.processes_degraded, 1U);
        EXPECT_NE(limit_counts(), counts_before);
        EXPECT_FALSE(runs_data(bystander));
        EXPECT_TRUE(guarded(bystander_file.pages[1]));
    }

    // The hog loads one library more than it may.
    void expect_unguarded_library(const std::string& limit) {
        attach();
        const Library library = model.add_library("library", 2 * page_size, 2);
        const Range code = model.map_code(hog, library, image_base + 4 * table_span);
        EXPECT_TRUE(runs(hog, code.begin, library.pages[1]));
        expect_report(limit);
        EXPECT_FALSE(guarded(library.pages[1]));
        EXPECT_TRUE(guarded(hog_file.pages[1]));
        EXPECT_FALSE(runs_data(hog));
        EXPECT_FALSE(runs_data(hog, code.begin + page_size));
    }

    LinuxModel model;
    lnx::Linux os{model.find_kernel()};
    const Policy policy = parse_policy(
        "{version: 1, apps: [{name: hog, path: /opt/hog}, {name: other, path: /opt/bystander}]}",
        "");
    Library hog_file = model.add_library("hog", 4 * page_size, 4);
    Library bystander_file = model.add_library("bystander", page_size, 1);
    Program hog = spawn(hog_file);
    Program bystander = spawn(bystander_file);
    Limits limits;
    const LimitCounts counts_before = limit_counts();
    std::optional<ModelEngine> engine;
};

TEST_F(Limit, OnTables) {
    limits[Resource::tables].process = 4;
    attach();
    EXPECT_FALSE(runs_data(hog));
    EXPECT_TRUE(runs(hog, heap.begin + table_span, model.private_frame()));
    expect_report("4 page tables for one process");
    EXPECT_FALSE(runs_data(hog, heap.begin + page_size));

    engine->handle([&] { engine->dispatcher.ended(hog.space); });
    EXPECT_EQ(engine->counters.processes_degraded, 0U);
}

// With no limit, this would be 256 * 512 * 512 tables.
TEST_F(Limit, OnUsesOfATableThatPointsAtItself) {
    std::fill_n(table_at(model.memory, hog.root), VESPER_USER_ENTRIES,
                entry_to(hog.root, data_flags));
    limits.table_uses = 64;
    attach();
    expect_report("64 uses of one page table");
}

TEST_F(Limit, OnDeniedPagesOfLargePagesThatShareFrames) {
    limits[Resource::denied].process = 1000;
    attach();
    for (const Va address : {heap.begin, heap.begin + table_span, heap.begin + 2 * table_span}) {
        engine->store(hog.root, address, entry_to(Gfn{512}, code_flags | VESPER_LARGE), 2);
    }
    EXPECT_EQ(engine->processes.budget().used(Resource::denied), 1000U);
    expect_report("1000 executable pages outside modules");
    EXPECT_FALSE(engine->runs(LinuxModel::event_of(hog), heap.begin));
}

TEST_F(Limit, NothingOutsideRamIsRestricted) {
    attach();
    const Gfn ours{1 << 20};
    engine->store(hog.root, heap.begin, entry_to(ours, code_flags));
    EXPECT_FALSE(engine->view.permissions.contains(ours));
}

TEST_F(Limit, OnMarks) {
    limits[Resource::marks].process = 1;
    expect_unguarded_library("1 blocks of 2 MiB");
}

TEST_F(Limit, OnSpans) {
    limits[Resource::spans].process = 2;
    expect_unguarded_library("2 runs of module code");
}

TEST_F(Limit, OnModules) {
    limits[Resource::modules].process = 1;
    expect_unguarded_library("1 modules");
}

TEST_F(Limit, OnGuards) {
    limits[Resource::guards].process = 4;
    expect_unguarded_library("4 guarded pages");
}

TEST_F(Limit, IsNotReachedByLibrariesThatWereUnloaded) {
    limits[Resource::marks].process = 2;
    limits[Resource::modules].process = 2;
    attach();
    for (uint64_t i = 1; i <= 4; i++) {
        const Library library = model.add_library("library", page_size, 1);
        const Range code = model.map_code(hog, library, image_base + i * table_span);
        EXPECT_TRUE(runs(hog, code.begin, library.pages[1]));
        EXPECT_TRUE(guarded(library.pages[1]));
        engine->store(hog.root, code.begin, 0);
        hog.regions.erase(code.begin);
    }
    EXPECT_THAT(engine->new_alerts(), IsEmpty());
}

TEST_F(Limit, OnCopiesWhichAreStillCompared) {
    limits[Resource::copies].process = 1;
    attach();
    EXPECT_TRUE(guarded(copy_code(hog, 1)));
    EXPECT_FALSE(guarded(copy_code(hog, 2)));
    expect_report("1 private copies");

    const Gfn patched = model.private_frame();
    page_at(model.memory, patched)[0] = 1;
    EXPECT_TRUE(runs(hog, image_base + 3 * page_size, patched));
    EXPECT_EQ(page_at(model.memory, patched)[0], 0);
}

TEST_F(Limit, OnSavedPagesWhichAreStillGuarded) {
    limits[Resource::saved].process = 1;
    attach();
    copy_code(hog, 1);
    const Gfn unsaved = copy_code(hog, 2);
    expect_report("1 saved pages");
    EXPECT_FALSE(engine->writes(LinuxModel::event_of(hog), unsaved));
}

TEST_F(Limit, OnProcessesLeavesAShareForOtherApps) {
    limits[Resource::processes].guest = 32;
    attach();
    for (int running = 2; running < 24; running++) {
        start(spawn(hog_file));
    }
    EXPECT_THAT(engine->new_alerts(), IsEmpty());
    const Program last = spawn(hog_file);
    start(last);
    bystander = spawn(bystander_file);
    start(bystander);
    expect_report("32 protected processes for one guest");
    EXPECT_EQ(engine->dispatcher.injecting(LinuxModel::event_of(hog), last.space,
                                           Operation::Kind::set_registers),
              Action::block);

    engine->handle([&] { engine->dispatcher.ended(last.space); });
    EXPECT_EQ(engine->counters.processes_degraded, 0U);
}

TEST_F(Limit, PassesToAFork) {
    limits[Resource::saved].process = 0;
    attach();
    copy_code(hog, 1);
    expect_report("0 saved pages");
    const Program child = spawn(hog_file);
    engine->handle([&] { engine->dispatcher.forked(hog.space, os.describe(child.space)); });
    EXPECT_THAT(engine->new_alerts(),
                ElementsAre(HasSubstr("was forked from a process that is past")));
    EXPECT_EQ(engine->counters.processes_degraded, 2U);
}

TEST_F(Limit, DamageToOneProcessDoesNotHideTheOthersWhenRootsMove) {
    attach();
    for (const auto& [damaged, sound] :
         {std::pair(&hog, &bystander), std::pair(&bystander, &hog)}) {
        uint64_t& root = model.word(Va{damaged->space.value} + LinuxModel::layout().mm_pgd);
        const uint64_t saved = std::exchange(root, 0);
        engine->handle([&] { engine->dispatcher.roots_moved(); });
        EXPECT_NE(engine->processes.running(LinuxModel::event_of(*sound)), nullptr);
        root = saved;
    }
}

TEST_F(Limit, AProcessIsNotItsOwnFork) {
    attach();
    engine->handle([&] { engine->dispatcher.forked(hog.space, os.describe(hog.space)); });
    EXPECT_FALSE(runs_data(hog));
}

TEST_F(Limit, OnWorkInOneEvent) {
    limits.work.process = 10000;
    attach();
    const uint64_t before = model.memory.effort;
    engine->store(hog.root, heap.begin, entry_to(Gfn{0}, code_flags | VESPER_LARGE), 3);
    EXPECT_LT(model.memory.effort - before, 2 * limits.work.process);
    expect_report("10000 steps of work in one event for one process");
    EXPECT_FALSE(runs_data(hog, heap.begin + (uint64_t{1} << 30)));
}

TEST_F(Limit, OnWorkLeavesOthersTheirShareOfTheEvent) {
    limits.work.guest = 10000;
    engine.emplace(model, os, policy, limits);
    start(hog);
    engine->store(hog.root, heap.begin, entry_to(Gfn{0}, data_flags | VESPER_LARGE), 3);
    engine->handle([&] {
        const Gpa slot = model.memory.slot(hog.root, heap.begin, 3);
        engine->page_tables.store(slot, model.memory[slot],
                                  model.memory[slot] & ~VESPER_NO_EXECUTE);
        engine->dispatcher.started(os.describe(bystander.space));
    });
    EXPECT_THAT(engine->new_alerts(),
                ElementsAre(HasSubstr("10000 steps of work in one event for one guest")));
    EXPECT_FALSE(runs_data(bystander, heap.begin));
}

class LargeLimit : public Limit {
protected:
    LargeLimit() : Limit(1 << 13) {}
};

TEST_F(LargeLimit, OnRegions) {
    const Va vma = hog.regions.at(heap.begin).second;
    for (uint64_t i = 0; i < region_limit; i++) {
        const Va page = heap.end + i * page_size;
        hog.regions.emplace_hint(hog.regions.end(), page, std::pair(page + page_size, vma));
    }
    model.build_tree(hog);
    attach();
    expect_report("131072 regions");
    EXPECT_TRUE(runs(hog, image_base + page_size, hog_file.pages[1]));
    EXPECT_TRUE(guarded(hog_file.pages[1]));
    EXPECT_FALSE(runs_data(hog));
}

TEST_F(LargeLimit, OnThreads) {
    for (size_t i = 0; i < thread_limit; i++) {
        model.add_thread(hog.task);
    }
    attach();
    EXPECT_FALSE(runs(hog, heap.begin, model.private_frame()));
    EXPECT_THAT(engine->new_alerts(),
                ElementsAre(HasSubstr("past the limit of 8192 threads"), HasSubstr("blocked")));
}

// What one more of each costs, times as many as a guest may have.
TEST_F(LargeLimit, AllOfThemComeToLessThanTheStatedCeiling) {
    ASSERT_TRUE(__sanitizer_get_current_allocated_bytes != nullptr);
    constexpr uint64_t count = 64;
    const std::string longest(4000, 'a');
    std::string folder;
    while (folder.size() < 4000) {
        folder += std::string(250, 'a') + '/';
    }
    const Library large = model.add_library("large", count * table_span, 0);
    const Library resident = model.add_library("resident", 63 * page_size, 63);
    attach();

    uint64_t total = 0;
    const auto measure = [&](Resource resource, const std::function<void()>& prepare,
                             const std::function<void()>& add) {
        prepare();
        const uint64_t items = engine->processes.budget().used(resource);
        const size_t bytes = __sanitizer_get_current_allocated_bytes();
        add();
        const uint64_t each = (__sanitizer_get_current_allocated_bytes() - bytes) /
                              (engine->processes.budget().used(resource) - items);
        std::printf("%s: %lu bytes each\n", limits[resource].unit, each);
        total += each * limits[resource].guest;
    };
    const auto announce = [&] {
        engine->handle([&] { engine->dispatcher.reprotecting(hog.space, user_range, false); });
    };
    const auto repeat = [&](const std::function<void(uint64_t)>& work) {
        return [=] {
            for (uint64_t i = 0; i < count; i++) {
                work(i);
            }
        };
    };
    const auto nothing = [] {};
    model.objects.reserve(1 << 16);
    model.fields.reserve(1 << 18);

    measure(Resource::tables, nothing,
            repeat([&](uint64_t i) { engine->store(hog.root, heap.begin + i * table_span, 0); }));
    measure(Resource::denied, nothing, repeat([&](uint64_t i) {
                engine->store(hog.root, heap.begin + i * page_size,
                              entry_to(model.private_frame(), code_flags));
            }));
    measure(Resource::spans, repeat([&](uint64_t i) {
                model.map_code(hog, hog_file, image_base + (i + 1) * 8 * page_size);
            }),
            announce);
    const auto copy = [&](uint64_t i) { copy_code(hog, (i + 1) * 8 + 1); };
    measure(Resource::saved, nothing, repeat(copy));
    std::vector<Program> children;
    measure(
        Resource::copies, [&] { children = {spawn(hog_file)}; },
        [&] { engine->dispatcher.forked(hog.space, {children[0].space}); });
    measure(
        Resource::marks, [&] { model.map_code(hog, large, heap.end); }, announce);
    measure(
        Resource::guards, [&] { model.map_code(hog, resident, image_base + table_span); },
        announce);
    measure(Resource::modules, repeat([&](uint64_t i) {
                model.map_code(hog, model.add_library(folder + "x", page_size, 0),
                               image_base + table_span + (64 + 4 * i) * page_size);
            }),
            announce);
    const auto grant = [&](const Program& program, uint64_t i) {
        engine->handle([&] {
            engine->dispatcher.making_executable(LinuxModel::event_of(program), hog.space,
                                                 page_range(heap.begin + 2 * i * page_size));
        });
    };
    measure(
        Resource::code_ranges, [&] { grant(bystander, count); },
        repeat([&](uint64_t i) { grant(bystander, i); }));
    std::vector<Program> grantors;
    const Library named = model.add_library(folder + "y", page_size, 0);
    measure(Resource::grantors, repeat([&](uint64_t) { grantors.push_back(spawn(named)); }),
            repeat([&](uint64_t i) { grant(grantors.at(i), i); }));
    measure(Resource::processes, repeat([&](uint64_t) { children.push_back(spawn(hog_file)); }),
            repeat([&](uint64_t i) {
                const std::vector most = {'/' + longest, "/opt/hog" + std::string(4000, '/')};
                const ProcessInfo info{children.at(i + 1).space,
                                       1,
                                       "/x" + longest,
                                       longest,
                                       0,
                                       {most, most},
                                       {most, most}};
                engine->handle([&] { engine->dispatcher.started(info); });
            }));
    std::printf("in all: %lu MiB\n", total >> 20);
    EXPECT_LT(total,
              uint64_t{1600} << 20); // The rest is identities, and what views and Rights remember.
}

} // namespace
} // namespace vesper
