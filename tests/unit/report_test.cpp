#include <filesystem>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "report/alerts.hpp"

namespace vesper {
namespace {

const GuestName guest{"vdi-07", "5a53"};

Alert patch_at(uint64_t address) {
    return {.verdict = {Protection::hooks, Action::kill},
            .app = "ledger",
            .process = {.pid = 7, .executable = "/opt/ledger"},
            .act = {.kind = Act::Kind::write,
                    .memory = Memory::module_code,
                    .address = Va{address},
                    .module = "/lib/libc.so.6",
                    .module_offset = 0x20}};
}

TEST(Alert, HasTheEcsFields) {
    const auto json = nlohmann::json::parse(
        to_ecs(guest, patch_at(0x1020), WallTime(std::chrono::milliseconds(86400005))));
    EXPECT_EQ(json["@timestamp"], "1970-01-02T00:00:00.005Z");
    EXPECT_EQ(json["message"],
              "killed /opt/ledger (pid 7) for a write to module code at /lib/libc.so.6+0x20");
    EXPECT_EQ(json["rule"]["category"], "hooks");
    EXPECT_EQ(json["event"]["action"], "killed");
    EXPECT_EQ(json["process"]["pid"], 7);
    EXPECT_EQ(json["host"]["name"], "vdi-07");
    EXPECT_EQ(json["threat"]["technique"]["id"], nlohmann::json::array({"T1056.004"}));
}

TEST(Alert, IsPrintableAsciiWhateverTheGuestCallsItsFiles) {
    Alert alert = patch_at(0);
    alert.process.executable = "/a\n{\"x\": \x1b[2J\x7f\xc2\x9b\xff\xed\xa0\x80";
    const std::string line = to_ecs(guest, alert, {});
    EXPECT_TRUE(std::ranges::all_of(line, [](char c) { return c >= ' ' && c <= '~'; })) << line;
    EXPECT_TRUE(nlohmann::json::parse(line)["process"]["executable"].get<std::string>().starts_with(
        "/a\n{\"x\""));
}

TEST(AlertLog, FoldsRepeatsOnOnePageAndAppendsTheRest) {
    const std::string path = testing::TempDir() + "alerts-" + std::to_string(getpid());
    replace_file(path, "earlier\n");
    AlertLog log(path);
    for (const uint64_t address : {0x1000, 0x1001, 0x1fff, 0x2000}) {
        log.raise(guest, patch_at(address));
    }
    EXPECT_EQ(log.folded(), 2U);
    EXPECT_EQ(std::ranges::count(read_file(path, 1 << 20), '\n'), 3);
    std::filesystem::remove(path);
}

} // namespace
} // namespace vesper
