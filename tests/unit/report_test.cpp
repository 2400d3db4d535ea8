#include <fcntl.h>
#include <latch>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "report/record.hpp"
#include "report/spool.hpp"
#include "report/status.hpp"
#include "report/syslog.hpp"
#include <netinet/in.h>

namespace vesper {
namespace {

const GuestName guest{"vdi-07", "5a53"};

Alert patch_at(uint64_t address) {
    return {.verdict = {&protection_named("hooks"), Action::kill},
            .app = "ledger",
            .process = {.pid = 7, .executable = "/opt/ledger"},
            .operation = {.kind = Operation::Kind::write,
                          .memory = Memory::module_code,
                          .target = {Va{address}, "/lib/libc.so.6", 0x20}}};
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

TEST(Alert, StaysSmallHoweverLongTheGuestsPathsAre) {
    Alert alert = patch_at(0);
    alert.process.executable = "/opt" + std::string(500000, '\xff') + "/ledger";
    const std::string line = to_ecs(guest, alert, {});
    EXPECT_LT(line.size(), 200000U);
    const std::string shown = nlohmann::json::parse(line)["process"]["executable"];
    EXPECT_TRUE(shown.starts_with("/opt") && shown.ends_with("/ledger"));
}

TEST(Alert, IsReadBackWithAllThatItsVerdictWentBy) {
    Alert alert = patch_at(0x1020);
    alert.process.started_as = "./script";
    alert.process.program = {{"/view/ledger"}, {"/bin/link"}};
    alert.process.script = {{"/script"}, {"/link/script"}};
    Operation& operation = alert.operation;
    operation.target = {Va{0x1020},     "/lib/a", 0x20,       {"/lib/hard"},
                        {"NtA", "ZwA"}, 4,        "\x90\xff", false};
    operation.instruction = {Va{0x5000}, "/lib/libc.so.6", 0x100, {}, {}, 0, "\xf3\xa4"};
    operation.caller = {Va{0x6000}, "/lib/b", 0x200};
    operation.source = {.pid = 9, .executable = "/opt/other"};
    operation.size = 5;
    operation.spills = operation.by_parent = true;
    operation.can_be_dropped = false;
    operation.candidate_modules = {"/lib/b"};
    const WallTime time(std::chrono::milliseconds(86400005));
    auto first = nlohmann::json::parse(to_ecs(guest, alert, time));
    const Record record = read_record(first.dump()).value();
    auto second = nlohmann::json::parse(to_ecs(record.guest, record.alert.value(), record.time));
    EXPECT_EQ(record.id, first["event"]["id"]);
    EXPECT_NE(record.id, second["event"]["id"]);
    EXPECT_EQ(first["vesper"], second["vesper"]);
    EXPECT_EQ(first["vesper"].size(), 12U);
    EXPECT_EQ(first["@timestamp"], second["@timestamp"]);
    EXPECT_FALSE(read_record(first.dump().substr(0, 200)));
}

TEST(Text, IsMadeSafeForATerminalAndOtherwiseLeftAlone) {
    EXPECT_EQ(printable("C:\\\u00dc \u65e5"), "C:\\\u00dc \u65e5");
    EXPECT_EQ(printable(std::string("a\n\x1b[2J\x7f\0", 8)), R"(a\x0a\x1b[2J\x7f\x00)");
    // NOLINTNEXTLINE(misc-misleading-bidirectional): as a guest's would be.
    EXPECT_EQ(printable("\xc2\x9b\u202e\u2028"), R"(\u{9b}\u{202e}\u{2028})");
    EXPECT_EQ(printable("\xed\xa0\x80\xff"), R"(\xed\xa0\x80\xff)");
}

TEST(Metrics, KeepAGuestsNameWithinItsLabel) {
    GuestStatus one{.name = "a\"} 1\n\\\xff", .uuid = "5a53", .state = GuestState::degraded};
    one.verdicts[{"hooks", Action::block}] = 3;
    const std::string text = to_metrics({.guests = {one, one, {.name = "b", .covered = false}}});
    const std::string labels = R"({guest="a\"} 1\n\\)"
                               "\ufffd"
                               R"(",uuid="5a53",)";
    const std::string state = "\nvesper_guest_state" + labels + "state=\"degraded\"} 1\n";
    EXPECT_THAT(text, testing::HasSubstr(state));
    EXPECT_EQ(text.find(state), text.rfind(state));
    EXPECT_THAT(text, testing::HasSubstr(labels + R"(protection="hooks",action="blocked"} 3)"));
    EXPECT_THAT(text, testing::HasSubstr(R"(vesper_guest_covered{guest="b",uuid=""} 0)"));
    EXPECT_EQ(text.find(R"(guest="b")"), text.rfind(R"(guest="b")"));
}

struct Folding : testing::Test {
    std::vector<nlohmann::json> lines;
    bool room = true;
    AlertLog::Time now{std::chrono::hours(1)};
    AlertLog log{[this](const std::string& line) {
                     if (room) {
                         lines.push_back(nlohmann::json::parse(line));
                     }
                     return room;
                 },
                 [this] { return now; }};

    void flood(uint32_t pid, uint64_t count) {
        for (uint64_t page = 1; page <= count; page++) {
            Alert alert = patch_at(page * page_size);
            alert.process.pid = pid;
            log.raise(guest, alert);
        }
    }
};

TEST_F(Folding, RepeatsOnOnePageAreCountedUntilTheWindowEnds) {
    for (const uint64_t address : {0x1000, 0x1001, 0x1fff, 0x2000}) {
        log.raise(guest, patch_at(address));
    }
    EXPECT_EQ(log.folded(), 2U);
    EXPECT_EQ(lines.size(), 2U);
    now += AlertLog::window;
    log.raise(guest, patch_at(0x1000));
    EXPECT_EQ(lines.size(), 3U);
}

TEST_F(Folding, OneModulesHookHidesNeitherAnothersNorAnotherFunctions) {
    Alert alert = patch_at(0x1000);
    log.raise(guest, alert);
    alert.operation.instruction.module = "/lib/other";
    log.raise(guest, alert);
    alert.operation.target.symbols = {"open"};
    log.raise(guest, alert);
    EXPECT_EQ(lines.size(), 3U);
}

TEST_F(Folding, AFloodIsCutShortAndItsSizeIsTold) {
    flood(7, 5000);
    EXPECT_EQ(lines.size(), AlertLog::process_limit);
    flood(8, 1);
    EXPECT_EQ(lines.back()["process"]["pid"], 8);
    now += AlertLog::window;
    log.tick(guest);
    EXPECT_EQ(lines.back()["event"]["action"], "folded");
    EXPECT_EQ(lines.back()["vesper"]["count"], 5000 - AlertLog::process_limit);
}

TEST_F(Folding, AFloodOfProcessesHidesNeitherAnotherKindOfAlertNorAGap) {
    for (uint32_t pid = 1; pid <= 3000; pid++) {
        flood(pid, 1);
    }
    EXPECT_EQ(lines.size(), AlertLog::guest_limit);
    Alert other = patch_at(0);
    other.app = "mail";
    log.raise(guest, other);
    log.raise_degraded(guest, Cause::limit, "one");
    log.raise_degraded(guest, Cause::limit, "two");
    EXPECT_EQ(lines.size(), AlertLog::guest_limit + 3);
}

TEST_F(Folding, WhatProcessesCauseCannotCrowdOutWhatTheKernelDoes) {
    for (int pid = 0; pid < 500; pid++) {
        log.raise_degraded(guest, Cause::limit, std::to_string(pid));
    }
    log.raise_degraded(guest, Cause::kernel, "the agent's code has been overwritten");
    EXPECT_EQ(lines.size(), AlertLog::process_limit + 1);
    EXPECT_EQ(lines.back()["vesper"]["cause"], "kernel");
}

TEST_F(Folding, AnAuditSumsUpTheWritesThatItFolds) {
    const auto write = [&](uint64_t address) {
        Alert alert = patch_at(address);
        alert.verdict.action = Action::audit;
        alert.operation.size = 8;
        log.raise(guest, alert);
    };
    write(0x1000);
    write(0x1008); // The first alert allows for this much.
    log.tick(guest);
    EXPECT_EQ(lines.size(), 1U);
    write(0x1800);
    write(0x1100);
    log.tick(guest);
    const nlohmann::json summary = lines.back()["vesper"];
    EXPECT_EQ(std::tuple(summary["target"]["address"], summary["size"], summary["count"]),
              std::tuple("0x1100", 0x708, 2));
    write(0x1200);
    log.tick(guest);
    EXPECT_EQ(lines.size(), 2U);
}

TEST_F(Folding, WhatNoSummaryHasRoomForIsTold) {
    for (int module = 0; module < 1000; module++) {
        Alert alert = patch_at(0x1000);
        alert.verdict.action = Action::audit;
        alert.operation.target.module = std::to_string(module);
        log.raise(guest, alert);
    }
    log.flush(guest);
    EXPECT_EQ(lines.back()["vesper"]["unrecorded"], 1000 - (lines.size() - 1));
}

TEST(Syslog, SendsAgainWhatAUdpPortRefused) {
    SocketAddress address = SocketAddress::of_host("127.0.0.1:1").at(0);
    reinterpret_cast<sockaddr_in&>(address.storage).sin_port = 0;
    const auto listen = [&] {
        Handle made(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0));
        EXPECT_EQ(bind(made.get(), address.get(), address.size), 0);
        getsockname(made.get(), reinterpret_cast<sockaddr*>(&address.storage), &address.size);
        return made;
    };
    listen();
    Syslog syslog(fmt::format("udp://127.0.0.1:{}",
                              ntohs(reinterpret_cast<sockaddr_in&>(address.storage).sin_port)));
    const Record record = read_record(to_ecs(guest, patch_at(0), {})).value();
    EXPECT_THROW(syslog.send(record), Error);
    EXPECT_THROW(syslog.send(record), Error);
    const Handle collector = listen();
    syslog.send(record);
    EXPECT_GT(recv(collector.get(), nullptr, 0, MSG_TRUNC), 0);
}

TEST_F(Folding, WhatTheSinkRefusesIsCounted) {
    room = false;
    flood(7, 3);
    EXPECT_EQ(std::pair(log.written(), log.dropped()), std::pair(0UL, 3UL));
}

TEST(Spool, AStalledSinkCostsASourceOnlyItsOwnExcess) {
    const auto loud = std::make_shared<Spool::Source>();
    const auto quiet = std::make_shared<Spool::Source>();
    std::latch stall(1);
    std::vector<std::string> written;
    {
        Spool spool([&](const std::string& text) {
            stall.wait();
            written.push_back(text);
            return true;
        });
        for (int i = 0; i < 20; i++) {
            spool.push(loud, std::string(Spool::share / 8, 'x'));
        }
        spool.push(quiet, "heard");
        stall.count_down();
    }
    EXPECT_EQ(loud->dropped, 12U);
    EXPECT_EQ(quiet->dropped, 0U);
    ASSERT_EQ(written.size(), 9U);
    EXPECT_EQ(written.back(), "heard");
}

TEST(Spool, AFullDiskIsCountedAsDrops) {
    const auto source = std::make_shared<Spool::Source>();
    const int full = open("/dev/full", O_WRONLY);
    Spool(line_writer(full)).push(source, "lost");
    close(full);
    EXPECT_EQ(source->dropped, 1U);
}

} // namespace
} // namespace vesper
