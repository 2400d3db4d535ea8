#pragma once

#include "image/image.hpp"

namespace vesper {

constexpr unsigned header_limit = 256;

std::optional<Image> read_elf(const ImageFile& file);
std::optional<Image> read_pe(const ImageFile& file);

} // namespace vesper
