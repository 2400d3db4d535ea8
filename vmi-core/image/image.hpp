// ELF and PE files: which of their pages are code, and which are import tables.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/address.hpp"

namespace vesper {

// Whole pages of a file, and where they belong relative to the image's base.
struct Segment {
    uint64_t address = 0;
    uint64_t offset = 0;
    uint64_t size = 0;

    bool operator==(const Segment&) const = default;
    Range at(Va base) const { return {base + address, base + address + size}; }
};

struct Image {
    std::vector<Segment> code;
    // Written by the loader, and then made read-only.
    std::optional<Segment> imports;
};

// Fills `bytes` from that offset of the file, which is within it.
using FileReader = std::function<void(uint64_t offset, std::span<uint8_t> bytes)>;

// Empty unless the file is a well-formed x86 image with code in it.
std::optional<Image> read_image(const FileReader& read, uint64_t file_size);

} // namespace vesper
