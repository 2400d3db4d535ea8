#include "memory/table_writer.hpp"

#include <cstring>

#include "memory/virtual_memory.hpp"

namespace vesper {
namespace {

constexpr size_t site_limit = 4096;
constexpr unsigned idle_walk_limit = 4;

} // namespace

TableWriter::Outcome TableWriter::write(Event& event) {
    if (!event.linear) {
        return Outcome::unknown;
    }
    if (event.by_walker) {
        return finish_walk(event);
    }
    Registers& cpu = event.registers;
    if (event.user_mode || (cpu.rflags & VESPER_TF) != 0) {
        return Outcome::unknown;
    }
    std::array<uint8_t, longest_instruction> buffer{};
    const std::span code(buffer.data(),
                         VirtualMemory(memory_, frame_in(event.cr3)).read_some(cpu.rip, buffer));
    const Site* site = site_at(cpu.rip, code);
    if (const auto instruction = site == nullptr ? decode_fill(code) : std::nullopt) {
        return fill(event, *instruction);
    }
    if (site == nullptr || !vesper_store_fits(&site->store, cpu.gpr.data(), event.linear->value)) {
        return Outcome::unknown;
    }
    const unsigned offset = event.physical.value % sizeof(uint64_t);
    const Gpa entry = event.physical - offset;
    const uint64_t before =
        load_entry(table_at(memory_, event.frame())[entry.value % page_size / sizeof(uint64_t)]);
    const vesper_effect effect =
        vesper_store_effect(&site->store, cpu.gpr.data(), cpu.rflags, before, offset);
    const PendingReply completion{.rip = cpu.rip,
                                  .rsp = cpu.gpr[rsp],
                                  .next_rip = cpu.rip + site->bytes.size(),
                                  .next_rsp = cpu.gpr[rsp],
                                  .gpr = effect.gpr,
                                  .value = effect.value,
                                  .rflags = effect.rflags};
    const PageTableMonitor::Outcome outcome = page_tables_.store(
        journal_,
        {.entry = entry, .before = before, .after = effect.entry, .completion = completion});
    if (outcome !=
        PageTableMonitor::Outcome::raced) { // Otherwise the instruction runs, and faults, again.
        cpu.gpr.at(effect.gpr) = effect.value;
        cpu.rflags = effect.rflags;
        cpu.rip = completion.next_rip;
    }
    return outcome == PageTableMonitor::Outcome::relevant ? Outcome::relevant : Outcome::irrelevant;
}

// Xen could emulate the instruction instead, but it would ignore every frame's rights.
TableWriter::Outcome TableWriter::finish_walk(const Event& event) {
    const auto watched = [](const void* context, uint64_t address) -> uint64_t* {
        const auto& self = *static_cast<const TableWriter*>(context);
        const Gfn frame = frame_of(Gpa{address});
        return self.page_tables_.watches(frame) ? table_at(self.memory_, frame) : nullptr;
    };
    const auto dirtying = [](const void* context, uint64_t table, unsigned index, uint64_t entry) {
        static_cast<const TableWriter*>(context)->page_tables_.announce(
            Gpa{table + index * sizeof entry}, entry, entry | VESPER_DIRTY);
    };
    // A pass that changes nothing usually means that another vCPU got there first.
    unsigned& idle = idle_walks_[event.vcpu];
    if (vesper_finish_walk(event.cr3, event.linear->value, event.physical.value, watched, dirtying,
                           this)) {
        idle = 0;
    } else if (++idle == idle_walk_limit) {
        idle = 0;
        return Outcome::unknown;
    }
    return Outcome::walker;
}

// Stepping would take an exit for each byte of a table that is being cleared. This does as much of
// the instruction as lies in the table, and leaves any more to the CPU.
TableWriter::Outcome TableWriter::fill(Event& event, DecodedFill instruction) {
    constexpr uint64_t direction_flag = 0x400;
    Registers& cpu = event.registers;
    const unsigned size = instruction.size;
    if ((cpu.rflags & direction_flag) != 0 || cpu.gpr[rdi] != event.linear->value ||
        cpu.gpr[rdi] % size != 0) {
        return Outcome::unknown;
    }
    const uint64_t* entries = table_at(memory_, event.frame());
    Outcome result = Outcome::irrelevant;
    for (uint64_t at = event.physical.value % page_size;
         at < page_size && cpu.gpr[rcx] > 0 && page_tables_.watches(event.frame());) {
        const uint64_t before = load_entry(entries[at / 8]);
        const uint64_t count = std::min(cpu.gpr[rcx], (8 - at % 8) / size);
        uint64_t after = before;
        for (uint64_t i = 0; i < count; i++) {
            std::memcpy(reinterpret_cast<uint8_t*>(&after) + at % 8 + i * size, &cpu.gpr[rax],
                        size);
        }
        const PageTableMonitor::Outcome outcome =
            page_tables_.store(address_of(event.frame()) + at / 8 * 8, before, after);
        if (outcome == PageTableMonitor::Outcome::raced) {
            break;
        }
        result = outcome == PageTableMonitor::Outcome::relevant ? Outcome::relevant : result;
        at += count * size;
        cpu.gpr[rdi] += count * size;
        cpu.gpr[rcx] -= count;
    }
    cpu.rip += cpu.gpr[rcx] == 0 ? instruction.length : 0;
    return result;
}

const TableWriter::Site* TableWriter::site_at(Va rip, std::span<const uint8_t> code) {
    if (const auto known = sites_.find(rip); known != sites_.end()) {
        const auto& bytes = known->second.bytes;
        if (bytes.size() <= code.size() && std::ranges::equal(bytes, code.first(bytes.size()))) {
            return &known->second;
        }
    }
    const auto decoded = decode_store(code);
    if (!decoded) {
        return nullptr;
    }
    if (sites_.size() == site_limit) {
        sites_.clear();
    }
    Site& site = sites_[rip] = {{code.begin(), code.begin() + decoded->length}, decoded->store};
    if (filter_ != nullptr) {
        filter_->learn(rip, site.bytes, site.store);
    }
    return &site;
}

} // namespace vesper
