// A fuzz target feeds bytes to one parser, and checks what must hold whatever they are. The parser
// may throw what its callers expect; anything else ends the run.
#pragma once

#include <cstring>
#include <functional>
#include <string>
#include <vector>

namespace vesper::fuzz {

// Takes values from the front of the bytes, and zeros once those have run out.
class Input {
public:
    explicit Input(std::string_view bytes) : rest_(bytes) {}

    bool empty() const { return rest_.empty(); }
    std::string_view take(size_t count) {
        const std::string_view bytes = rest_.substr(0, count);
        rest_.remove_prefix(bytes.size());
        return bytes;
    }
    std::string_view rest() { return take(rest_.size()); }
    // Up to the next newline.
    std::string line() {
        std::string text(take(rest_.find('\n')));
        take(1);
        return text;
    }
    template <class T>
    T get() {
        T value{};
        take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
        return value;
    }
    uint64_t below(uint64_t limit) {
        return (limit > 256 ? get<uint16_t>() : get<uint8_t>()) % limit;
    }
    template <class List>
    auto pick(const List& list) {
        return list[below(list.size())];
    }

private:
    std::string_view rest_;
};

using Seeds = std::vector<std::string>;

// Defining one adds it to the program.
struct Target {
    Target(const char* name, void (*run)(Input&), Seeds (*seeds)());
};

// For targets to which any bytes mean something.
Seeds random_seeds(size_t count, size_t size);

void require(bool condition, const char* claim);

} // namespace vesper::fuzz
