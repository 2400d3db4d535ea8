#include "memory/decoder.hpp"

#include <algorithm>
#include <array>

#include <Zydis/Zydis.h>

namespace vesper {
namespace {

struct Instruction {
    ZydisDecodedInstruction head;
    std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;
};

bool decode(std::span<const uint8_t> code, Instruction& out) {
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return ZYAN_SUCCESS(
        ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &out.head, out.operands.data()));
}

std::optional<vesper_operation> operation_of(ZydisMnemonic mnemonic) {
    switch (mnemonic) {
    case ZYDIS_MNEMONIC_MOV:
    case ZYDIS_MNEMONIC_MOVNTI:
        return VESPER_MOV;
    case ZYDIS_MNEMONIC_XCHG:
        return VESPER_XCHG;
    case ZYDIS_MNEMONIC_CMPXCHG:
        return VESPER_CMPXCHG;
    case ZYDIS_MNEMONIC_AND:
        return VESPER_AND;
    case ZYDIS_MNEMONIC_OR:
        return VESPER_OR;
    case ZYDIS_MNEMONIC_XOR:
        return VESPER_XOR;
    case ZYDIS_MNEMONIC_BTS:
        return VESPER_BTS;
    case ZYDIS_MNEMONIC_BTR:
        return VESPER_BTR;
    case ZYDIS_MNEMONIC_BTC:
        return VESPER_BTC;
    default:
        return std::nullopt;
    }
}

// The number of a general register. RSP has none, because the gate is standing on it.
std::optional<uint8_t> number_of(ZydisRegister name) {
    if (name == ZYDIS_REGISTER_NONE) {
        return VESPER_NO_GPR;
    }
    const ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
    if (ZydisRegisterGetClass(whole) != ZYDIS_REGCLASS_GPR64 || whole == ZYDIS_REGISTER_RSP) {
        return std::nullopt;
    }
    return ZydisRegisterGetId(whole);
}

} // namespace

std::optional<DecodedStore> decode_store(std::span<const uint8_t> code) {
    Instruction instruction;
    if (!decode(code, instruction)) {
        return std::nullopt;
    }
    const auto operation = operation_of(instruction.head.mnemonic);
    const ZydisDecodedOperand& target = instruction.operands[0];
    const ZydisDecodedOperand& source = instruction.operands[1];
    if (!operation || target.type != ZYDIS_OPERAND_TYPE_MEMORY ||
        instruction.head.address_width != 64 || target.mem.segment == ZYDIS_REGISTER_FS ||
        target.mem.segment == ZYDIS_REGISTER_GS ||
        target.mem.disp.value != int32_t(target.mem.disp.value)) {
        return std::nullopt;
    }
    const bool immediate = source.type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    const ZydisRegister from = immediate ? ZYDIS_REGISTER_NONE : source.reg.value;
    const auto base = number_of(target.mem.base);
    const auto index = number_of(target.mem.index);
    const auto gpr = number_of(from);
    if (!base || !index || !gpr) {
        return std::nullopt;
    }
    const bool high_byte = from >= ZYDIS_REGISTER_AH && from <= ZYDIS_REGISTER_BH;
    return DecodedStore{{.operation = uint8_t(*operation),
                         .size = uint8_t(target.size / 8),
                         .source = *gpr,
                         .source_shift = uint8_t(high_byte ? 8 : 0),
                         .base = *base,
                         .index = *index,
                         .scale = target.mem.scale,
                         .displacement = int32_t(target.mem.disp.value),
                         .immediate = immediate ? int32_t(source.imm.value.s) : 0},
                        instruction.head.length};
}

std::optional<DecodedFill> decode_fill(std::span<const uint8_t> code) {
    constexpr std::array stores = {ZYDIS_MNEMONIC_STOSB, ZYDIS_MNEMONIC_STOSW, ZYDIS_MNEMONIC_STOSD,
                                   ZYDIS_MNEMONIC_STOSQ};
    Instruction instruction;
    if (!decode(code, instruction) || std::ranges::count(stores, instruction.head.mnemonic) == 0 ||
        (instruction.head.attributes & ZYDIS_ATTRIB_HAS_REP) == 0 ||
        instruction.head.address_width != 64) {
        return std::nullopt;
    }
    return DecodedFill{uint8_t(instruction.operands[0].size / 8), instruction.head.length};
}

size_t nop_length(std::span<const uint8_t> code) {
    Instruction instruction;
    const bool nop = decode(code, instruction) && instruction.head.mnemonic == ZYDIS_MNEMONIC_NOP;
    return nop ? instruction.head.length : 0;
}

} // namespace vesper
