// What code tells of the calls on a stack.
#include <gtest/gtest.h>

#include "base/text.hpp"
#include "memory/decoder.hpp"

namespace vesper {
namespace {

Call call_in(std::string_view digits) {
    const std::string code = from_hex("9090909090909090" + std::string(digits));
    return call_at_end(bytes_of(code).last(longest_call), true);
}

std::optional<uint64_t> distance_in(std::string_view digits) {
    const std::string code = from_hex(digits);
    return distance_to_return(
        [&](Va address) { return address.value < code.size() ? code.substr(address.value) : ""; },
        Va{}, true);
}

TEST(Decoder, TellsACallThroughAPointerFromAFixedOne) {
    EXPECT_EQ(call_in("e800100000"), Call::fixed);   // call .+0x1005
    EXPECT_EQ(call_in("ff1500100000"), Call::fixed); // call *0x1000(%rip)
    EXPECT_EQ(call_in("41ffd3"), Call::indirect);    // call *%r11
    EXPECT_EQ(call_in("ff5010"), Call::indirect);    // call *0x10(%rax)
    EXPECT_EQ(call_in("ffe0"), Call::none);          // jmp *%rax
    EXPECT_EQ(call_in("ffd090"), Call::none);        // A call, and then a nop.
}

TEST(Decoder, FindsAReturnAddressByFollowingAFunctionToItsEnd) {
    EXPECT_EQ(distance_in("c3"), 0U);
    EXPECT_EQ(distance_in("4883c4185b5dc3"), 40U);      // add $24, %rsp; two pops
    EXPECT_EQ(distance_in("483d01f0ffff7301c35b"), 0U); // The branch for an error is not taken.
    EXPECT_EQ(distance_in("eb015b5bc3"), 8U);           // A jump over one of two pops.
    EXPECT_EQ(distance_in("c9c3"), std::nullopt);       // leave
    EXPECT_EQ(distance_in("ebfe"), std::nullopt);       // It never ends.
    EXPECT_EQ(distance_in("5b"), std::nullopt);         // The rest cannot be read.
}

} // namespace
} // namespace vesper
