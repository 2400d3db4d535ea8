// A guest's kernel structures, read by the whole engine. An input is a script of events and of
// damage to a model kernel. The limits are tiny, so that every one of them is passed.
#include "model/linux_model.hpp"
#include "model/model_engine.hpp"
#include "model/windows_model.hpp"
#include "os/linux/linux.hpp"
#include "os/linux/regions.hpp"
#include "os/windows/windows.hpp"
#include "target.hpp"

namespace vesper::fuzz {
namespace {

constexpr Va base{0x400000};
constexpr Va other_base{0x800000};
constexpr Range heap{Va{0xc00000}, Va{0xc04000}};
constexpr uint64_t effort_limit = 1 << 22;

// What a script can refer to.
struct Cast {
    struct Actor {
        SpaceId space;
        Event event;
    };
    std::vector<Actor> actors;
    // Each page, with the frame that belongs there.
    std::vector<std::pair<Va, Gfn>> pages;
    std::vector<Gfn> spare_frames;
    std::vector<uint64_t> arguments = {0, 1, 2, 4, 5, 13, 0x40, 0x1000, 0x3000, ~uint64_t{0}};
    FakeMemory pristine;
};

void damage(Input& input, Model& model) {
    uint64_t& word = model.word(input.pick(model.fields));
    switch (input.below(5)) {
    case 0:
        word = input.get<uint64_t>();
        break;
    case 1:
        word = input.pick(model.objects).value + input.pick(std::array{0, 0, 2, 8, 24});
        break;
    case 2:
        word = model.word(input.pick(model.fields));
        break;
    case 3:
        word ^= uint64_t{1} << input.below(64);
        break;
    default:
        word = 0;
    }
}

void tell(Input& input, const Cast& cast, ModelEngine& engine, const Cast::Actor& actor) {
    Dispatcher& dispatcher = engine.dispatcher;
    const Va page = input.pick(cast.pages).first;
    const Range range{page, page + (1 + input.below(3)) * page_size};
    const SpaceId other = input.pick(cast.actors).space;
    switch (input.below(12)) {
    case 0:
        return dispatcher.started(engine.os.describe(other));
    case 1:
        return dispatcher.forked(actor.space, engine.os.describe(other));
    case 2:
        return dispatcher.roots_moved();
    case 3:
        return void(dispatcher.writing(actor.event, other, range));
    case 4:
        for (const Region& region : engine.os.regions(actor.space, range)) {
            dispatcher.loading(actor.event, actor.space, region);
            dispatcher.mapping_executable(actor.event, actor.space, region);
            dispatcher.mapping_code(actor.space, region);
        }
        return;
    case 5:
        return void(engine.os.is_stack(actor.event, actor.space, page));
    case 6:
        return void(dispatcher.making_executable(actor.event, actor.space, range));
    case 7:
        return void(dispatcher.calling(actor.event, actor.space));
    case 8:
        return dispatcher.replacing(actor.space, range);
    case 9:
        return dispatcher.thread_started(actor.space, range.end);
    default:
        return dispatcher.reprotecting(actor.space, range, input.below(3) == 0);
    }
}

void call_hook(Input& input, const Cast& cast, Model& model, ModelEngine& engine, Event event) {
    const Va stack = Model::direct(Model::data + 1) + page_size / 2;
    event.registers.gpr[rsp] = stack.value;
    for (const Gpr gpr : {rdi, rsi, rdx, rcx, r8, r9}) {
        event.registers.gpr.at(gpr) = input.pick(cast.arguments);
    }
    model.word(stack + 40) = input.pick(cast.arguments);
    engine.call(Model::direct(Model::text) + 16 * input.below(26), event);
}

void play_step(Input& input, const Cast& cast, Model& model, ModelEngine& engine) {
    const Cast::Actor actor = input.pick(cast.actors);
    auto [page, frame] = input.pick(cast.pages);
    frame = input.below(2) == 0 ? frame : input.pick(cast.spare_frames);
    const unsigned kind = input.below(16);
    if (kind < 5) {
        const uint64_t flags =
            input.pick(std::array{code_flags, code_flags, table_flags, data_flags, uint64_t{0}});
        engine.store(frame_in(actor.event.cr3), page, entry_to(frame, flags));
    } else if (kind < 7) {
        engine.runs(actor.event, page);
    } else if (kind < 9) {
        if (engine.writes(actor.event, frame)) {
            page_at(model.memory, frame).at(input.below(256))++;
        }
    } else if (kind < 11) {
        engine.handle([&] { tell(input, cast, engine, actor); });
    } else if (kind < 13) {
        call_hook(input, cast, model, engine, actor.event);
    } else if (kind < 15) {
        damage(input, model);
    } else if (input.below(2) == 0) {
        engine.attach();
    } else { // A large page, or a table that is anything at all.
        engine.store(frame_in(actor.event.cr3), page, entry_to(frame, input.get<uint8_t>()),
                     2 + input.below(2));
    }
}

void play(Input& input, const Cast& cast, Model& model, GuestOs& os) {
    static const Policy policy = parse_policy(
        "{version: 1, apps: [{name: a, path: ['**/a*', /opt/link/a], jit: engine, children: block, "
        "libraries: block}, {name: b, path: '**/b*', hooks: audit, exploit: kill, injection: kill, "
        "jit: allow}]}",
        "");
    Limits limits;
    limits.work = {20000, 30000, "steps", "", "process_work"};
    limits.table_uses = 3;
    for (Limit& limit : limits.kept) {
        if (const uint64_t room = input.below(32); room < 8) {
            limit.process = room;
            limit.guest = 2 * room;
        }
    }
    ModelEngine engine(model, os, policy, limits);
    const auto hooked = engine.view.permissions;
    engine.attach();
    while (!input.empty()) {
        const uint64_t effort = model.memory.effort;
        try {
            play_step(input, cast, model, engine);
        } catch (const GuestFault&) { // NOLINT(bugprone-empty-catch): the script itself met damage.
        }
        require(model.memory.effort - effort < effort_limit, "an event ends in good time");
        for (size_t i = 0; i < resource_count; i++) {
            require(engine.processes.budget().used(Resource(i)) <= limits.kept.at(i).guest,
                    "no limit is overrun");
        }
    }
    engine.release();
    require(engine.view.permissions == hooked && engine.page_tables.table_count() == 0,
            "every right comes back");
    for (size_t i = 0; i < resource_count; i++) {
        require(engine.processes.budget().used(Resource(i)) == 0, "every reservation comes back");
    }
}

template <class Library>
void add_pages(Cast& cast, const Library& library, Va at) {
    for (const Gfn frame : library.pages) {
        cast.pages.emplace_back(std::exchange(at, at + page_size), frame);
    }
}

void finish_cast(Cast& cast, Model& model) {
    cast.pages.emplace_back(heap.begin, cast.spare_frames[0]);
    cast.pages.emplace_back(heap.begin + page_size, cast.spare_frames[1]);
    for (const auto& [page, frame] : cast.pages) {
        cast.arguments.push_back(page.value);
    }
    for (const Cast::Actor& actor : cast.actors) {
        cast.arguments.insert(cast.arguments.end(), 3, actor.space.value);
    }
    cast.pristine = model.memory;
}

Cast fill(LinuxModel& model) {
    using namespace lnx;
    Cast cast;
    const std::array libraries = {model.add_library("bin/a", 2 * page_size, 3),
                                  model.add_library("b", 2 * page_size, 3)};
    model.add_link("link", "../opt/bin");
    add_pages(cast, libraries[0], base);
    add_pages(cast, libraries[1], other_base);
    for (const size_t executable : {0, 0, 1}) {
        auto program = model.add_program(libraries.at(executable));
        for (const Va at : {base, other_base}) {
            const auto& library = libraries.at(at == base ? 0 : 1);
            const Range code = model.map_code(program, library, at);
            model.map(program, page_range(at), vm_read, library.file);
            const Va relro = model.map(program, page_range(code.end), vm_read, library.file, 3);
            model.set(relro + LinuxModel::layout().vma_anon, executable);
        }
        model.map(program, page_range(heap.begin - page_size), 0);
        model.map(program, page_range(heap.begin), vm_read | vm_write | vm_exec);
        const Va last = model.map(program, {heap.begin + page_size, heap.end}, vm_read | vm_exec);
        model.set(last + LinuxModel::layout().vma_private,
                  executable * LinuxModel::layout().vdso_mapping);
        cast.actors.push_back({program.space, LinuxModel::event_of(program)});
        cast.arguments.push_back(model.add_thread(program.task).value);
    }
    cast.arguments.push_back(libraries[0].file.value);
    cast.spare_frames = {model.private_frame(), model.private_frame(), model.private_frame()};
    finish_cast(cast, model);
    return cast;
}

Cast fill(WindowsModel& model) {
    Cast cast;
    const std::array libraries = {model.add_library(R"(\bin\a.exe)"),
                                  model.add_library(R"(\b.exe)"),
                                  model.add_library(R"(\Windows\System32\ntdll.dll)")};
    add_pages(cast, libraries[0], base);
    add_pages(cast, libraries[2], other_base);
    for (const size_t executable : {0, 0, 1}) {
        const auto program = model.add_program(libraries.at(executable));
        model.map(program, {other_base, other_base + tiny_pe_size}, &libraries[2]);
        model.map(program, {base, base + tiny_pe_size}, &libraries[0]);
        model.map(program, heap);
        Event event = WindowsModel::event_of(program);
        event.registers.rip = other_base + page_size; // The loader.
        cast.actors.push_back({program.space, event});
        cast.arguments.push_back(model.add_thread(program.space).value);
    }
    for (const uint64_t pointed_at : {base.value + page_size, page_size}) {
        model.set(model.make(32), pointed_at);
        cast.arguments.insert(cast.arguments.end(), 2, model.objects.back().value);
    }
    cast.spare_frames = {model.memory.allocate(), model.memory.allocate(), model.memory.allocate()};
    finish_cast(cast, model);
    return cast;
}

template <class Guest, class Os>
void guest(Input& input) {
    static Guest model;
    static const Cast cast = fill(model);
    static const auto kernel = model.find_kernel();
    model.memory = cast.pristine;
    Os os(kernel);
    play(input, cast, model, os);
}

const Target linux_target("linux", guest<LinuxModel, lnx::Linux>,
                          [] { return random_seeds(32, 800); });
const Target windows_target("windows", guest<WindowsModel, nt::Windows>,
                            [] { return random_seeds(32, 800); });

} // namespace
} // namespace vesper::fuzz
