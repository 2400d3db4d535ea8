#pragma once

#include <string>

#include "image/image.hpp"

namespace vesper {

// Addresses are relative to the image's base. With no names, there is no such symbol.
struct Symbol {
    std::vector<std::string> names;
    uint64_t address = 0;

    static constexpr size_t name_limit = 8;
};

// The exported function that an address is in. A PE file does not say where one ends, so there it
// is the nearest in the same section.
Symbol export_at(const ImageFile& file, uint64_t address);
// The import whose slot an address is in.
Symbol import_at(const ImageFile& file, uint64_t address);

} // namespace vesper
