// Each random instruction runs on this machine's CPU, and then through the decoder and the agent's
// filter. Memory, registers and flags must come out the same.
#include <random>
#include <sys/mman.h>

#include <Zydis/Zydis.h>
#include <fmt/format.h>

#include "agent_rig.hpp"

namespace vesper {
namespace {

struct CpuRegisters {
    std::array<uint64_t, 16> gpr;
    uint64_t rflags;
};

extern "C" void run_on_cpu(CpuRegisters* state, const void* code);

constexpr uint64_t seed = 20;
constexpr int cases_per_form = 2000;
constexpr uint8_t ret = 0xc3;

struct Form {
    ZydisMnemonic mnemonic;
    unsigned size;
    bool immediate;
    uint64_t undefined_flags; // CPUs differ in these.
};

std::vector<Form> all_forms() {
    constexpr uint64_t after_bit_test = VESPER_OF | VESPER_SF | VESPER_AF | VESPER_PF;
    std::vector<Form> forms;
    for (const unsigned size : {1, 2, 4, 8}) {
        forms.push_back({ZYDIS_MNEMONIC_XCHG, size, false, 0});
        forms.push_back({ZYDIS_MNEMONIC_CMPXCHG, size, false, 0});
        if (size >= 4) {
            forms.push_back({ZYDIS_MNEMONIC_MOVNTI, size, false, 0});
        }
        for (const bool immediate : {false, true}) {
            forms.push_back({ZYDIS_MNEMONIC_MOV, size, immediate, 0});
            for (const auto logic : {ZYDIS_MNEMONIC_AND, ZYDIS_MNEMONIC_OR, ZYDIS_MNEMONIC_XOR}) {
                forms.push_back({logic, size, immediate, VESPER_AF});
            }
            for (const auto test : {ZYDIS_MNEMONIC_BTS, ZYDIS_MNEMONIC_BTR, ZYDIS_MNEMONIC_BTC}) {
                if (size > 1) {
                    forms.push_back({test, size, immediate, after_bit_test});
                }
            }
        }
    }
    return forms;
}

class Emulation : public testing::TestWithParam<Form> {
protected:
    void TearDown() override { munmap(code_, page_size); }

    uint64_t below(uint64_t limit) { return dice_() % limit; }

    // Flags turn on zeros, signs and carries, which uniform numbers would hardly ever hit.
    uint64_t value() {
        const uint64_t bit = uint64_t{1} << (below(8) * 8 + 7);
        const std::array<uint64_t, 8> choices = {0,         ~uint64_t{0}, bit,     bit - 1,
                                                 below(32), dice_(),      dice_(), dice_()};
        return choices.at(below(choices.size()));
    }

    uint8_t any_gpr_but(std::initializer_list<uint8_t> taken) {
        while (true) {
            const auto gpr = uint8_t(below(16));
            if (gpr != rsp && std::ranges::find(taken, gpr) == taken.end()) {
                return gpr;
            }
        }
    }

    static ZydisRegister name_of(uint8_t gpr, unsigned size) {
        if (size == 1) { // Zydis numbers AH to BH in the middle.
            return ZydisRegisterEncode(ZYDIS_REGCLASS_GPR8, gpr < 4 ? gpr : gpr + 4);
        }
        return ZydisRegisterEncode(size == 2   ? ZYDIS_REGCLASS_GPR16
                                   : size == 4 ? ZYDIS_REGCLASS_GPR32
                                               : ZYDIS_REGCLASS_GPR64,
                                   gpr);
    }

    // An instruction of the form that writes at `target`, with registers to match. Empty if the
    // registers that were drawn cannot be encoded together.
    std::vector<uint8_t> invent(const Form& form, uint64_t target, CpuRegisters& cpu) {
        const bool tests_bit = (form.undefined_flags & VESPER_OF) != 0;
        const bool high_byte = form.size == 1 && !form.immediate && below(3) == 0;
        const uint8_t source = high_byte ? below(4) : any_gpr_but({});
        // A value may also be the address, but a bit number or a comparand may not.
        const uint8_t base = any_gpr_but({tests_bit ? source : uint8_t(rsp)});
        const uint8_t index = any_gpr_but({base, tests_bit ? source : uint8_t(rsp)});

        ZydisEncoderRequest request{};
        request.machine_mode = ZYDIS_MACHINE_MODE_LONG_64;
        request.mnemonic = form.mnemonic;
        request.operand_count = 2;
        const bool lockable =
            form.mnemonic != ZYDIS_MNEMONIC_MOV && form.mnemonic != ZYDIS_MNEMONIC_MOVNTI;
        request.prefixes = lockable && below(2) == 0 ? ZYDIS_ATTRIB_HAS_LOCK : 0;

        ZydisEncoderOperand& from = request.operands[1];
        from.type = form.immediate ? ZYDIS_OPERAND_TYPE_IMMEDIATE : ZYDIS_OPERAND_TYPE_REGISTER;
        if (form.immediate) {
            const unsigned spare = 64 - 8 * std::min(form.size, 4U);
            from.imm.s = tests_bit ? int64_t(below(128)) : int64_t(value() << spare) >> spare;
        } else {
            from.reg.value =
                high_byte ? ZydisRegister(ZYDIS_REGISTER_AH + source) : name_of(source, form.size);
        }
        if (tests_bit && !form.immediate) {
            const int64_t operands = int64_t(below(200)) - 100;
            const uint64_t bit = operands * form.size * 8 + below(form.size * 8UL);
            const uint64_t mask = vesper_size_mask(form.size);
            cpu.gpr.at(source) = (cpu.gpr.at(source) & ~mask) | (bit & mask);
            target -= operands * form.size;
        }

        ZydisEncoderOperand& to = request.operands[0];
        to.type = ZYDIS_OPERAND_TYPE_MEMORY;
        to.mem.size = form.size;
        to.mem.base = name_of(base, 8);
        to.mem.displacement =
            std::array<int64_t, 3>{0, int8_t(dice_()), int32_t(dice_())}.at(below(3));
        if (below(2) == 0) {
            to.mem.index = name_of(index, 8);
            to.mem.scale = 1 << below(4);
            target -= cpu.gpr.at(index) * to.mem.scale;
        }
        cpu.gpr.at(base) = target - to.mem.displacement;

        std::vector<uint8_t> bytes(ZYDIS_MAX_INSTRUCTION_LENGTH);
        ZyanUSize length = bytes.size();
        const bool encoded =
            ZYAN_SUCCESS(ZydisEncoderEncodeInstruction(&request, bytes.data(), &length));
        bytes.resize(encoded ? length : 0);
        return bytes;
    }

    void run_natively(std::span<const uint8_t> instruction, CpuRegisters& cpu) {
        *std::ranges::copy(instruction, code_).out = ret;
        run_on_cpu(&cpu, code_);
    }

    std::mt19937_64 dice_{seed};
    uint8_t* code_ =
        static_cast<uint8_t*>(mmap(nullptr, page_size, PROT_READ | PROT_WRITE | PROT_EXEC,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

TEST_P(Emulation, AgreesWithTheHostCpu) {
    const Form& form = GetParam();
    AgentRig agent;
    const Gfn table = agent.memory.allocate();
    agent.watch(table, 1);
    Page& page = page_at(agent.memory, table);

    int alone = 0;
    int equal_comparisons = 0;
    for (int done = 0; done < cases_per_form;) {
        const uint64_t offset = below(VESPER_ENTRIES) * 8 + below(8 - form.size + 1);
        const Gpa physical = address_of(table) + offset;
        const Va linear{reinterpret_cast<uint64_t>(&page.at(offset))};
        agent.memory[physical] = value();

        CpuRegisters cpu{.gpr = {}, .rflags = (dice_() & VESPER_STATUS_FLAGS) | VESPER_IF | 0x2};
        std::ranges::generate(cpu.gpr, [&] { return value(); });
        if (below(2) == 0) {
            std::memcpy(cpu.gpr.data(), &page.at(offset), form.size); // RAX equals the operand.
        }
        const std::vector<uint8_t> instruction = invent(form, linear.value, cpu);
        if (instruction.empty()) {
            continue;
        }
        done++;
        SCOPED_TRACE(fmt::format("case {}: {:02x}", done, fmt::join(instruction, " ")));
        std::ranges::copy(cpu.gpr, agent.frame.gpr);
        agent.frame.rflags = cpu.rflags;

        const Page before = page;
        run_natively(instruction, cpu);
        const Page expected = std::exchange(page, before);

        ASSERT_TRUE(agent.place(instruction));
        const unsigned forwarded = agent.forwarded;
        ASSERT_EQ(agent.write_fault(physical, linear), VESPER_EXIT_EDIT);
        ASSERT_TRUE(page == expected);
        ASSERT_TRUE(std::ranges::equal(agent.frame.gpr, cpu.gpr));
        ASSERT_EQ(agent.frame.rflags & ~form.undefined_flags, cpu.rflags & ~form.undefined_flags);
        ASSERT_EQ(agent.frame.rip, AgentRig::code.value + instruction.size());
        alone += agent.forwarded == forwarded ? 1 : 0;
        equal_comparisons += (cpu.rflags & VESPER_ZF) != 0 ? 1 : 0;
    }
    // Both of the filter's paths, and both outcomes of a comparison, were really taken.
    EXPECT_TRUE(alone > 0 && alone < cases_per_form);
    EXPECT_TRUE(equal_comparisons > 0 && equal_comparisons < cases_per_form);
}

INSTANTIATE_TEST_SUITE_P(EveryForm, Emulation, testing::ValuesIn(all_forms()),
                         [](const auto& info) {
                             return fmt::format("{}_{}_{}",
                                                ZydisMnemonicGetString(info.param.mnemonic),
                                                info.param.size * 8,
                                                info.param.immediate ? "immediate" : "register");
                         });

} // namespace
} // namespace vesper
