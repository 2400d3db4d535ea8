#include <gmock/gmock.h>

#include "fakes.hpp"
#include "os/discovery.hpp"

namespace vesper {
namespace {

using testing::HasSubstr;

constexpr std::string_view small = R"({
  "base_types": {"pointer": {"size": 8}},
  "symbols": {"banner": {"address": 18446744071578845184, "constant_data": "TGludXggNgo="},
              "unused": {"address": 1}},
  "user_types": {
    "outer": {"size": 64, "fields": {
      "named": {"offset": 0, "type": {"kind": "struct", "name": "other"}},
      "unnamed_field_1": {"offset": 16, "anonymous": true, "type": {"kind": "union", "name": "u"}}}},
    "u": {"size": 16, "fields": {
      "again": {"offset": 0, "anonymous": true, "type": {"kind": "union", "name": "u"}},
      "inner": {"offset": 8, "type": {"kind": "base", "name": "int"}}}},
    "other": {"size": 8, "fields": {"hidden": {"offset": 4}}}}})";

TEST(Profile, KeepsWhatWasUsedAndReadsItBackTheSame) {
    Profile whole(small, "p.json");
    const auto read = [](Profile& profile) {
        EXPECT_EQ(profile.symbol("banner"), 0xffffffff81000000);
        EXPECT_EQ(profile.content("banner"), "Linux 6\n");
        EXPECT_EQ(profile.offset("outer", "inner"), 24U);
        EXPECT_EQ(profile.size("outer"), 64U);
        profile.require_complete("");
    };
    read(whole);
    Profile kept(whole.used(), "kept.json");
    read(kept);
    EXPECT_THAT(whole.used(), testing::Not(HasSubstr("unused")));
}

TEST(Profile, NamesAllThatIsMissing) {
    Profile profile(small, "p.json");
    profile.symbol("absent");
    profile.offset("outer", "hidden");
    EXPECT_EQ(error_from([&] { profile.require_complete("get another"); }),
              "p.json: it lacks absent, outer.hidden; get another");
}

TEST(Profile, AnErrorNamesTheCause) {
    const std::map<std::string, std::string> cases = {
        {std::string(small.substr(0, 100)), "not valid JSON at byte 100 of 100"},
        {"[1e999]", "a number too large"},
        {"[]", "give a Volatility 3 ISF profile"},
        {R"({"symbols": {}, "user_types": {}, "base_types": {"pointer": {"size": 4}}})",
         "for another architecture"},
        {R"({"symbols": {"a": {}}, "user_types": {}, "base_types": {}})", "symbols but no types"},
        {std::string(100000, '[') + std::string(100000, ']'), "nested more than 64 deep"},
        {std::string(small), "task_struct.tasks"},
    };
    for (const auto& [text, message] : cases) {
        const auto check = [&text = text] {
            Profile profile(text, "p.json");
            check_profile(profile);
        };
        EXPECT_THAT(error_from(check), HasSubstr(message));
    }
}

} // namespace
} // namespace vesper
