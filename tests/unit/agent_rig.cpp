#include "agent_rig.hpp"

uintptr_t vesper_test_physical_base;

void vesper_forward(uint64_t address, uint64_t before, uint64_t after) {
    vesper::AgentRig::current->forwarded++;
    vesper::AgentRig::current->appliance(vesper::Gpa{address}, before, after);
}

namespace vesper {

AgentRig::AgentRig() {
    current = this;
    vesper_test_physical_base = reinterpret_cast<uintptr_t>(memory.find(Gfn{0}));
    memory.allocate(); // The page of marks that follows the blank one.
    shared_->frame_count = FakeMemory::frame_count;
    shared_->directory = address_of(directory_).value;
    shared_->marks = address_of(marks_).value;
    for (const Va page : {code, stack + page_size, stack}) {
        memory[memory.slot(root, page)] = entry_to(memory.allocate(), table_flags);
    }
    frame.rip = code.value;
    frame.cs = 0x10;
    frame.rflags = 0x2;
    appliance = [this](Gpa entry, uint64_t /*before*/, uint64_t after) {
        memory[entry] = after;
        cpu.answer = VESPER_STORED;
    };
}

void AgentRig::watch(Gfn table, unsigned level) {
    reinterpret_cast<uint32_t*>(memory.find(directory_))[table.value] =
        (level == 1 ? 1 << VESPER_LEVEL_BITS : 0) | level;
}

uint8_t* AgentRig::code_bytes() {
    return &page_at(memory, frame_in(memory[memory.slot(root, code)])).at(code.value % page_size);
}

bool AgentRig::place(std::span<const uint8_t> instruction) {
    std::ranges::copy(instruction, code_bytes());
    const auto decoded = decode_store(instruction);
    if (!decoded) {
        return false;
    }
    site() = vesper_store_site(code.value, instruction.data(), decoded->length, decoded->store);
    frame.rip = code.value;
    return true;
}

int AgentRig::enter() {
    cpu.guest_cr3 = address_of(root).value;
    cpu.guest_rsp = stack.value + stack_offset;
    for (size_t at = 0; at < sizeof frame; at += 8) {
        std::memcpy(&VirtualMemory(memory, root).word(Va{cpu.guest_rsp + at}),
                    reinterpret_cast<const char*>(&frame) + at, 8);
    }
    const int exit = vesper_filter(&cpu, shared_.get());
    if (exit == VESPER_EXIT_EDIT) {
        frame.rip = cpu.edit.rip;
        frame.rflags = cpu.edit.rflags;
        frame.gpr[cpu.edit.gpr] = cpu.edit.value;
    }
    EXPECT_EQ(cpu.writing, 0U);
    return exit;
}

int AgentRig::fault(uint64_t qualification, Gpa physical, Va linear) {
    cpu.busy = ~0U;
    cpu.qualification = qualification;
    cpu.physical = physical.value;
    cpu.linear = linear.value;
    return enter();
}

int AgentRig::write_fault(Gpa physical, Va linear) {
    return fault(0x182, physical, linear);
}

int AgentRig::walker_fault(Gpa physical, Va linear) {
    return fault(0x82, physical, linear);
}

} // namespace vesper
