// Page tables, and the instructions that write them.
#include "agent_rig.hpp"
#include "instructions.hpp"
#include "memory/table_writer.hpp"
#include "target.hpp"

namespace vesper::fuzz {
namespace {

constexpr Va alias{0xffff888000000000};

std::span<const uint8_t> as_code(std::string_view bytes) {
    return {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
}

Seeds instructions() {
    Seeds seeds;
    const auto add = [&](const uint8_t* sample) {
        seeds.emplace_back(code_of(sample).begin(), code_of(sample).end());
    };
    for (const uint8_t* sample : {mov_rsi_to_rdi, xchg_rsi_with_rdi, five_byte_nop, rep_stosb}) {
        add(sample);
    }
    for (const uint8_t* list : {other_stores, unsupported_stores}) {
        for (const uint8_t* sample = list; *sample != 0; sample += *sample + 1) {
            add(sample);
        }
    }
    return seeds;
}

void decoder(Input& input) {
    const auto code = as_code(input.take(longest_instruction));
    require(nop_length(code) <= code.size(), "a NOP is within its bytes");
    if (const auto fill = decode_fill(code)) {
        require(fill->length <= code.size() && 8 % fill->size == 0, "a fill is of whole units");
    }
    if (const auto decoded = decode_store(code)) {
        const vesper_store& store = decoded->store;
        require(decoded->length <= code.size() && 8 % store.size == 0, "a store fits an entry");
        for (const uint8_t gpr : {store.source, store.base, store.index}) {
            require(gpr == VESPER_NO_GPR || (gpr <= r15 && gpr != rsp),
                    "the gate saved its registers");
        }
    }
}

const Target decoder_target("decoder", decoder, instructions);

// Knows every executable leaf that it has been told of.
struct Leaves final : PageTableMonitor::LeafObserver {
    void mapped(const PageTableMonitor::Leaf& leaf) override {
        if (leaf.executable) {
            frames[leaf.range.begin] = leaf.first_frame;
        }
    }
    void unmapped(Range range) override {
        frames.erase(frames.lower_bound(range.begin), frames.lower_bound(range.end));
    }

    std::map<Va, Gfn> frames;
};

struct Watcher {
    Watcher(FakeMemory& memory, Gfn root) : page_tables(memory, permissions, nullptr) {
        space.watch(root);
        page_tables.commit();
    }

    FakeView view;
    Permissions permissions{view};
    PageTableMonitor page_tables;
    Leaves leaves;
    PageTableMonitor::Space space{page_tables, leaves};
};

// A few entries of a few frames, which lead to one another in any way.
void page_tables(Input& input) {
    constexpr uint64_t tables = 10;
    FakeMemory memory(tables);
    const Gfn root{1};
    Watcher watcher(memory, root);
    while (!input.empty()) {
        const Gfn table{input.below(tables)};
        const Gpa slot = address_of(table) + input.pick(std::array{0, 1, 255, 256}) * 8UL;
        const uint64_t entry = entry_to(Gfn{input.below(tables + 1)}, input.get<uint8_t>()) |
                               (input.below(4) == 0 ? VESPER_NO_EXECUTE : 0);
        if (watcher.page_tables.watches(table) && input.below(8) != 0) {
            watcher.page_tables.store(slot, memory[slot], entry);
        } else {
            memory[slot] = entry;
            watcher.page_tables.resync(table);
        }
        watcher.page_tables.commit();
    }
    const Watcher fresh(memory, root);
    require(watcher.view.permissions == fresh.view.permissions &&
                watcher.leaves.frames == fresh.leaves.frames,
            "the monitor equals a fresh walk");
    for (const auto& [address, frame] : fresh.leaves.frames) {
        require(VirtualMemory(memory, root).find(address) == address_of(frame),
                "translation agrees with the monitor");
    }
}

const Target monitor_target("page_tables", page_tables, [] { return random_seeds(16, 240); });

// One fault on a table, given to the agent's filter and then, as it was, to the appliance.
void store(Input& input) {
    constexpr Va page{0x7f0000003000};
    AgentRig agent;
    FakeMemory& memory = agent.memory;
    const auto code = as_code(input.take(longest_instruction));
    const auto decoded = decode_store(code);
    agent.place(code);
    const unsigned level = 1 + input.below(VESPER_ROOT_LEVEL);
    const Gpa slot = memory.slot(agent.root, page, level);
    for (unsigned at = 1; at <= VESPER_ROOT_LEVEL; at++) {
        agent.watch(frame_of(memory.slot(agent.root, page, at)), at);
    }
    const bool by_walker = input.below(8) == 1;
    agent.stack_offset = page_size - 8 * (1 + input.below(32));
    agent.frame.rflags = input.get<uint16_t>() | 2;
    const uint64_t mark = level == 1 ? input.get<uint16_t>() : 0;
    agent.mark(vesper_entry_index(page.value, 1)) = mark;
    const uint64_t before = memory[slot] ^= input.get<uint64_t>();
    for (uint64_t& gpr : agent.frame.gpr) {
        gpr = input.get<uint8_t>();
        gpr = gpr >= 0xf0 ? input.get<uint64_t>() : gpr >= 0xe0 ? before : gpr;
    }

    // The store is aimed at the entry, if its registers allow that.
    Va linear = by_walker ? page : alias + slot.value % page_size + input.below(8);
    if (const uint8_t base = decoded ? decoded->store.base : uint8_t(rdi); base != VESPER_NO_GPR) {
        uint64_t* gpr = agent.frame.gpr;
        gpr[base] +=
            linear.value - (decoded ? vesper_store_address(&decoded->store, gpr) : gpr[rdi]);
    }
    Event event{.cr3 = address_of(agent.root).value,
                .physical = slot + linear.value % 8,
                .linear = linear,
                .by_walker = by_walker};
    std::ranges::copy(agent.frame.gpr, event.registers.gpr.begin());
    event.registers.rip = Va{agent.frame.rip};
    event.registers.rflags = agent.frame.rflags;

    const int exit = by_walker ? agent.walker_fault(event.physical, linear)
                               : agent.write_fault(event.physical, linear);
    const uint64_t after = std::exchange(memory[slot], before);
    require(agent.forwarded == 1 ||
                !vesper_change_matters(level, vesper_entry_index(page.value, level), before, after,
                                       mark),
            "the agent forwards what matters");

    Watcher watcher(memory, agent.root);
    Journal journal;
    TableWriter(memory, watcher.page_tables, nullptr, journal).write(event);
    watcher.page_tables.commit();
    if (exit == VESPER_EXIT_EDIT) {
        require(memory[slot] == after && std::ranges::equal(event.registers.gpr, agent.frame.gpr) &&
                    event.registers.rip.value == agent.frame.rip &&
                    event.registers.rflags == agent.frame.rflags,
                "the agent and the appliance make the same store");
    }
}

const Target store_target("store", store, [] {
    Seeds seeds = instructions();
    const Seeds tails = random_seeds(seeds.size(), 40);
    for (size_t i = 0; i < seeds.size(); i++) {
        seeds[i].resize(longest_instruction + 15); // A plain fault on a leaf, to begin with.
        seeds[i] += tails[i];
    }
    return seeds;
});

} // namespace
} // namespace vesper::fuzz
