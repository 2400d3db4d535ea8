#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "vesper/store.h"
#include "xen/machine.hpp"

namespace vesper {

constexpr size_t longest_instruction = 15;

struct DecodedStore {
    vesper_store store;
    uint8_t length;
};

// The 64-bit instruction at the start of `code`, if it is a store that vesper/store.h describes.
std::optional<DecodedStore> decode_store(std::span<const uint8_t> code);

struct DecodedFill {
    uint8_t size;
    uint8_t length;
};

// The same for REP STOS.
std::optional<DecodedFill> decode_fill(std::span<const uint8_t> code);

// The length of that instruction if it does nothing, and otherwise 0.
size_t nop_length(std::span<const uint8_t> code);

// The rest also read 32-bit code, unless it is `wide`.

// How far that instruction writes upwards, at most. Zero if there is no telling.
uint64_t bytes_written(std::span<const uint8_t> code, bool wide, const Registers& cpu);

constexpr size_t longest_call = 8;
// A fixed call has its target, or the place of its target, in the instruction.
enum class Call { none, fixed, indirect };
Call call_at_end(std::span<const uint8_t> code, bool wide);

// As many bytes of the instruction at an address as can be read.
using CodeReader = std::function<std::string(Va address)>;
// How far above the stack pointer a function's return address is, when it stands at `address`. This
// follows its code to a return, taking no conditional branch. Nothing, if that does not tell.
std::optional<uint64_t> distance_to_return(const CodeReader& read, Va address, bool wide);

struct Disassembled {
    Va address;
    size_t length;
    std::string text;
};
// Up to the first bytes that are not a whole instruction.
std::vector<Disassembled> disassemble(std::span<const uint8_t> code, Va address, bool wide);

} // namespace vesper
