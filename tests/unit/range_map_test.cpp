#include <random>

#include <gtest/gtest.h>

#include "base/range_map.hpp"

namespace vesper {
namespace {

TEST(RangeMap, AgreesWithAValueForEachAddress) {
    constexpr uint64_t size = 40;
    std::mt19937 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp): a failure must repeat.
    RangeMap<unsigned> map;
    std::array<unsigned, size + 2> values{}; // Zero where there is none.
    for (int step = 0; step < 2000; step++) {
        const uint64_t begin = 1 + random() % size;
        const Range range{Va{begin}, Va{begin + 1 + random() % (size + 1 - begin)}};
        const unsigned value = random() % 3;
        value == 0 ? map.erase(range) : map.assign(range, value);
        std::fill(&values.at(begin), &values.at(range.end.value), value);
        size_t runs = 0;
        for (uint64_t at = 1; at < values.size(); at++) {
            const auto* entry = map.at(Va{at});
            ASSERT_EQ(entry == nullptr ? 0 : entry->value, values.at(at)) << step;
            runs += values.at(at) != 0 && values.at(at) != values.at(at - 1) ? 1 : 0;
        }
        ASSERT_EQ(map.size(), runs) << step;
        ASSERT_EQ(map.contains(range), value != 0);
        ASSERT_EQ(map.overlaps(range), value != 0);
    }
}

} // namespace
} // namespace vesper
