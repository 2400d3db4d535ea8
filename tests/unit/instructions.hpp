#pragma once

#include <cstdint>
#include <span>

// From instructions.S. The last two are lists that end with a length of zero.
extern "C" const uint8_t mov_rsi_to_rdi[], xchg_rsi_with_rdi[], five_byte_nop[], rep_stosb[],
    push_rbp[], other_stores[], unsupported_stores[];

inline std::span<const uint8_t> code_of(const uint8_t* sample) {
    return {sample + 1, sample[0]};
}
