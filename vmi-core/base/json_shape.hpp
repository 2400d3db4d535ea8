#pragma once

#include <algorithm>
#include <string_view>

namespace vesper {

// What it would take to parse a JSON text. The parser has no limits of its own, and copying or
// printing a value recurses.
struct JsonShape {
    size_t depth = 0;
    size_t values = 0;

    explicit JsonShape(std::string_view text) {
        size_t open = 0;
        bool quoted = false;
        for (size_t i = 0; i < text.size(); i++) {
            const char letter = text[i];
            if (quoted) {
                i += letter == '\\' ? 1 : 0;
            } else if (letter == '[' || letter == '{') {
                depth = std::max(depth, ++open);
                values++;
            } else if (letter == ']' || letter == '}') {
                open -= std::min<size_t>(open, 1);
            } else if (letter == ',') {
                values++;
            }
            quoted = quoted != (letter == '"');
        }
    }
};

} // namespace vesper
