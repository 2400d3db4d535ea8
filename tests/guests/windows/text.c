// The little string handling that a C runtime would have supplied.
#include "standin.h"

enum { HEX_DIGITS = 8 };

static char hex_digit(uint32_t value, int place) {
    return "0123456789abcdef"[value >> 4 * (HEX_DIGITS - 1 - place) & 15];
}

static void append_character(struct text* text, WCHAR character) {
    MUST(text->length + 1 < COUNT(text->characters));
    text->characters[text->length++] = character;
    text->characters[text->length] = 0;
}

void append(struct text* text, const WCHAR* more) {
    while (*more) {
        append_character(text, *more++);
    }
}

void append_hex(struct text* text, uint32_t value) {
    for (int place = 0; place < HEX_DIGITS; place++) {
        append_character(text, hex_digit(value, place));
    }
}

bool same(const WCHAR* one, const WCHAR* other) {
    while (*one && *one == *other) {
        one++;
        other++;
    }
    return *one == *other;
}

DWORD parse_number(const WCHAR* digits) {
    MUST(digits && *digits);
    uint64_t number = 0;
    for (; *digits; digits++) {
        MUST(*digits >= L'0' && *digits <= L'9');
        number = number * 10 + (*digits - L'0');
        MUST(number < MAXDWORD);
    }
    return (DWORD)number;
}

size_t split(WCHAR* line, const WCHAR** words, size_t limit) {
    size_t count = 0;
    while (*line) {
        if (*line == L' ') {
            line++;
            continue;
        }
        MUST(count < limit);
        WCHAR* end = line;
        words[count++] = end;
        for (bool quoted = false; *line && (quoted || *line != L' '); line++) {
            if (*line == L'"') {
                quoted = !quoted;
            } else {
                *end++ = *line;
            }
        }
        line += *line != 0;
        *end = 0;
    }
    return count;
}

void print(const char* string) {
    DWORD length = 0;
    while (string[length]) {
        length++;
    }
    DWORD written = 0;
    WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), string, length, &written, NULL);
}

void print_hex(uint32_t value) {
    char digits[] = "0x00000000";
    for (int place = 0; place < HEX_DIGITS; place++) {
        digits[2 + place] = hex_digit(value, place);
    }
    print(digits);
}
