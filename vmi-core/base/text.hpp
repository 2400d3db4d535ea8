#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace vesper {

// Windows allows unpaired surrogates in names. Each becomes U+FFFD.
std::string to_utf8(std::u16string_view text);

// For comparing as Windows does, letter by letter. It is the same in every locale.
std::string upper_case(std::string_view text);

bool is_utf8(std::string_view text);

// For a terminal or a log. Control characters, those that reorder or hide text, and bytes that are
// not UTF-8 become escapes such as \x1b.
std::string printable(std::string_view text);

inline std::span<const uint8_t> bytes_of(std::string_view text) {
    return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

// As YAML has it, and printable.
std::string in_single_quotes(std::string_view text);
// One line, with quotes as a shell has them. No two lists give the same line.
std::string join_arguments(std::span<const std::string> arguments);

// Its 32 bytes.
std::string sha256(std::string_view bytes);

std::string to_hex(std::string_view bytes);
// It ends at the first pair that is not two digits.
std::string from_hex(std::string_view digits);

// "did you mean ...?" if one of `words` is close to `wrong`, and otherwise a list of them.
std::string spelling_advice(std::string_view wrong, std::span<const std::string_view> words);
bool same_ignoring_case(std::string_view a, std::string_view b);

constexpr size_t path_limit = 4096;
// A longer path loses its middle, so a pattern for its folder or for its name still matches.
std::string shortened(std::string path);

} // namespace vesper
