#include "format.h"

#include <nmmintrin.h>
#include <string.h>

static uint32_t by_bits(uint32_t sum, const uint8_t* bytes, size_t size) {
    while (size--) {
        sum ^= *bytes++;
        for (int bit = 0; bit < 8; bit++)
            sum = sum >> 1 ^ (sum & 1 ? 0x82f63b78 : 0);
    }
    return sum;
}

__attribute__((target("sse4.2"))) static uint32_t by_words(uint64_t sum, const uint8_t* bytes,
                                                           size_t size) {
#pragma GCC unroll 16
    for (size_t at = 0; at < size; at += sizeof sum) {
        uint64_t word;
        memcpy(&word, bytes + at, sizeof word);
        sum = _mm_crc32_u64(sum, word);
    }
    return (uint32_t)sum;
}

uint32_t crc32c(uint32_t sum, const void* bytes, size_t size) {
    // Every CPU that Vesper runs on has the instruction, but a chain may be read anywhere.
    size_t fast = __builtin_cpu_supports("sse4.2") ? size & ~(size_t)7 : 0;
    sum = fast ? by_words(~sum, bytes, fast) : ~sum;
    return ~by_bits(sum, (const uint8_t*)bytes + fast, size - fast);
}
