#include "memory/table_writer.hpp"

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
    const Site* site = event.user_mode || (cpu.rflags & VESPER_TF) != 0 ? nullptr : site_at(event);
    if (site == nullptr || !vesper_store_fits(&site->store, cpu.gpr.data(), event.linear->value)) {
        return Outcome::unknown;
    }
    const unsigned offset = event.physical.value % sizeof(uint64_t);
    const Gpa entry = event.physical - offset;
    const uint64_t before =
        load_entry(table_at(memory_, event.frame())[entry.value % page_size / sizeof(uint64_t)]);
    const vesper_effect effect =
        vesper_store_effect(&site->store, cpu.gpr.data(), cpu.rflags, before, offset);
    const Mirror::Outcome outcome = mirror_.store(entry, before, effect.entry);
    if (outcome != Mirror::Outcome::raced) { // Otherwise the instruction runs, and faults, again.
        cpu.gpr.at(effect.gpr) = effect.value;
        cpu.rflags = effect.rflags;
        cpu.rip += site->bytes.size();
    }
    return outcome == Mirror::Outcome::relevant ? Outcome::relevant : Outcome::irrelevant;
}

// Xen could emulate the instruction instead, but it would ignore every frame's rights.
TableWriter::Outcome TableWriter::finish_walk(const Event& event) {
    const auto watched = [](const void* context, uint64_t address) -> uint64_t* {
        const auto& self = *static_cast<const TableWriter*>(context);
        const Gfn frame = frame_of(Gpa{address});
        return self.mirror_.watches(frame) ? table_at(self.memory_, frame) : nullptr;
    };
    // A pass that changes nothing usually means that another vCPU got there first.
    unsigned& idle = idle_walks_[event.vcpu];
    if (vesper_finish_walk(event.cr3, event.linear->value, event.physical.value, watched, this)) {
        idle = 0;
    } else if (++idle == idle_walk_limit) {
        idle = 0;
        return Outcome::unknown;
    }
    return Outcome::walker;
}

const TableWriter::Site* TableWriter::site_at(const Event& event) {
    const Va rip = event.registers.rip;
    std::array<uint8_t, longest_instruction> buffer{};
    const std::span code(buffer.data(),
                         VirtualMemory(memory_, frame_in(event.cr3)).read_some(rip, buffer));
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
