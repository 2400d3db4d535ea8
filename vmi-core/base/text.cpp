#include "base/text.hpp"

#include <array>
#include <glib.h>
#include <memory>

namespace vesper {
namespace {

void append(std::string& text, gunichar letter) {
    std::array<char, 6> bytes{};
    text.append(bytes.data(), g_unichar_to_utf8(letter, bytes.data()));
}

} // namespace

std::string to_utf8(std::u16string_view text) {
    constexpr gunichar replacement = 0xfffd;
    const auto is_half = [&](size_t i, unsigned first) {
        return i < text.size() && (text[i] & 0xfc00) == first;
    };
    std::string result;
    for (size_t i = 0; i < text.size(); i++) {
        if (is_half(i, 0xd800) && is_half(i + 1, 0xdc00)) {
            append(result, 0x10000 + ((text[i] & 0x3ff) << 10) + (text[i + 1] & 0x3ff));
            i++;
        } else {
            append(result, g_unichar_validate(text[i]) != 0 ? text[i] : replacement);
        }
    }
    return result;
}

std::string upper_case(std::string_view text) {
    const std::unique_ptr<char, void (*)(void*)> valid(
        g_utf8_make_valid(std::string(text).c_str(), -1), g_free);
    std::string result;
    for (const char* at = valid.get(); *at != '\0'; at = g_utf8_next_char(at)) {
        append(result, g_unichar_toupper(g_utf8_get_char(at)));
    }
    return result;
}

std::string shortened(std::string path) {
    constexpr size_t kept = path_limit / 2 - 2;
    if (path.size() > path_limit) {
        return path.substr(0, kept) + "..." + path.substr(path.size() - kept);
    }
    return path;
}

} // namespace vesper
