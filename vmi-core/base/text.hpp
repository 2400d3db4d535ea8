#pragma once

#include <string>
#include <string_view>

namespace vesper {

// Windows allows unpaired surrogates in names. Each becomes U+FFFD.
std::string to_utf8(std::u16string_view text);

// For comparing as Windows does, letter by letter. It is the same in every locale.
std::string upper_case(std::string_view text);

constexpr size_t path_limit = 4096;
// A longer path loses its middle, so a pattern for its folder or for its name still matches.
std::string shortened(std::string path);

} // namespace vesper
