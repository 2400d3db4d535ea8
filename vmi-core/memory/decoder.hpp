#pragma once

#include <optional>
#include <span>

#include "vesper/store.h"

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

} // namespace vesper
