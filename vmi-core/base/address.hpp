// What every other folder shares: the kinds of guest address, which do not mix, and errors.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <functional>

namespace vesper {

constexpr uint64_t page_size = 4096;

template <class Kind>
struct Number {
    uint64_t value = 0;

    constexpr Number() = default;
    constexpr explicit Number(uint64_t number) : value(number) {}

    friend constexpr auto operator<=>(Number, Number) = default;
    constexpr Number operator+(uint64_t distance) const { return Number{value + distance}; }
    constexpr Number operator-(uint64_t distance) const { return Number{value - distance}; }
    constexpr uint64_t operator-(Number other) const { return value - other.value; }
    constexpr Number& operator+=(uint64_t distance) { return *this = *this + distance; }
    constexpr explicit operator bool() const { return value != 0; }
};

using Va = Number<struct Virtual>;
using Gpa = Number<struct Physical>;
using Gfn = Number<struct Frame>;

constexpr Gfn frame_of(Gpa address) {
    return Gfn{address.value / page_size};
}
constexpr Gpa address_of(Gfn frame) {
    return Gpa{frame.value * page_size};
}
constexpr Va page_of(Va address) {
    return address - address.value % page_size;
}
// A huge page's worth of frames, known by the first.
constexpr uint64_t huge_frames = 512;
constexpr Gfn block_of(Gfn frame) {
    return frame - frame.value % huge_frames;
}
constexpr uint64_t pages_for(uint64_t bytes) {
    return bytes / page_size + (bytes % page_size != 0 ? 1 : 0);
}

// From `begin` up to, but not including, `end`.
template <class T>
struct Interval {
    T begin{};
    T end{};

    friend constexpr bool operator==(const Interval&, const Interval&) = default;
    constexpr bool empty() const { return begin >= end; }
    constexpr uint64_t size() const { return empty() ? 0 : end - begin; }
    constexpr bool contains(T point) const { return begin <= point && point < end; }
    constexpr Interval operator&(Interval other) const {
        return {std::max(begin, other.begin), std::min(end, other.end)};
    }
    constexpr bool overlaps(Interval other) const { return !(*this & other).empty(); }
};

using Range = Interval<Va>;
using Frames = Interval<Gfn>;

// The lower half of the address space, where programs live.
constexpr Range user_range{Va{0}, Va{uint64_t{1} << 47}};

// The part of user space that a guest's start and length cover, however wild they are.
constexpr Range user_span(Va start, uint64_t length) {
    const Va begin = std::min(start, user_range.end);
    return {begin, begin + std::min(length, user_range.end - begin)};
}

constexpr Range page_range(Va address) {
    return {page_of(address), page_of(address) + page_size};
}

} // namespace vesper

template <class Kind>
struct std::hash<vesper::Number<Kind>> {
    size_t operator()(vesper::Number<Kind> number) const noexcept { return number.value; }
};
