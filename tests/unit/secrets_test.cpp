#include <fmt/format.h>
#include <gmock/gmock.h>

#include "base/text.hpp"
#include "report/secrets.hpp"

namespace vesper {
namespace {

TEST(Secrets, TheUsualFormsAreMasked) {
    const std::map<std::string, std::string> cases = {
        {"app --password=hunter2 -v", "app --password=*** -v"},
        {"app --api-key hunter2 file", "app --api-key *** file"},
        {"app '--password=two words' file", "app '--password=***' file"},
        {"app --password 'two words' file", "app --password *** file"},
        {R"(app.exe /pass:"two words" /q)", "app.exe /pass:*** /q"},
        {"env DB_PASSWORD=hunter2 app", "env DB_PASSWORD=*** app"},
        {"git clone https://ann:hun@ter2@host/a", "git clone https://ann:***@host/a"},
        {"app https://host/?a=1&access_token=hunter2&b=2",
         "app https://host/?a=1&access_token=***&b=2"},
        {"curl -H 'Authorization: Bearer hunter2' host", "curl -H 'Authorization: ***' host"},
        {"curl -u ann:hunter2 host", "curl -u ann:*** host"},
        {"mysql -u ann -phunter2 db", "mysql -u ann -p*** db"},
        {"sshpass -p hunter2 ssh host", "sshpass -p *** ssh host"},
        {"redis-cli -a hunter2 ping", "redis-cli -a *** ping"},
        {"net user ann hunter2 /add", "net user ann *** /add"},
        {R"(app {"secret": "hunter2"})", R"(app {"secret": ***)"},
        {"app ghp_" + std::string(36, 'a'), "app ***"},
    };
    for (const auto& [line, masked] : cases) {
        EXPECT_EQ(mask_secrets(line), masked);
    }
}

// Each as it is, within a script for a shell, and with every argument of that script in quotes.
TEST(Secrets, NoQuotingHidesOne) {
    const std::vector<std::vector<std::string>> commands = {
        {"mysql", "-p{}"},
        {"app", "--password", "{}"},
        {"app", "--key={}"},
        {"app", "--master-key", "{}"},
        {"env", "ENCRYPTION_KEY={}", "app"},
        {"curl", "-u", "ann:{}"},
        {"curl", "-su", "ann:{}"},
        {"curl", "--user=ann:{}"},
        {"sshpass", "-p", "{}", "ssh"},
        {"wget", "--header=Authorization: ApiKey {}"},
        {"curl", "-H", "Cookie: a=b; sid={}"}};
    for (const char* secret : {"hunter2", "two hunter2", "it's hunter2", "a\"hunter2"}) {
        for (std::vector<std::string> command : commands) {
            std::string all_quoted;
            for (std::string& argument : command) {
                argument = fmt::format(fmt::runtime(argument), secret);
                const std::string quoted = join_arguments(std::span(&argument, 1));
                all_quoted += (quoted[0] == '\'' ? quoted : '\'' + quoted + '\'') + ' ';
            }
            const std::string line = join_arguments(command);
            for (const std::string& whole :
                 {line, join_arguments(std::array<std::string, 3>{"sh", "-c", line}),
                  join_arguments(std::array<std::string, 3>{"sh", "-c", all_quoted})}) {
                EXPECT_THAT(mask_secrets(whole), testing::Not(testing::HasSubstr("hunter2")))
                    << whole;
            }
        }
    }
    EXPECT_EQ(mask_secrets(R"(app.exe "--password" "two words")"), R"(app.exe "--password" ***)");
}

TEST(Secrets, WhatAnAnalystNeedsIsLeft) {
    for (const std::string line :
         {"/usr/lib/chromium/chromium --type=renderer --lang=en-US", "mkdir -p /tmp/a",
          "ssh -p 2222 ann@host", "sh -c 'cat /etc/passwd > /tmp/a'",
          "app https://host:8443/a?page=2", "powershell -ExecutionPolicy Bypass -File a.ps1",
          "app --no-password --verbose", "a \xff b"}) {
        EXPECT_EQ(mask_secrets(line), line);
    }
}

TEST(CommandLine, NoTwoListsOfArgumentsLookAlike) {
    const std::vector<std::vector<std::string>> lists = {
        {"sh", "-c", "a b"}, {"sh -c 'a b'"}, {"sh", "-c", "'a", "b'"}, {"sh", "-c", "a b", ""}};
    std::set<std::string> lines;
    for (const auto& list : lists) {
        lines.insert(join_arguments(list));
    }
    EXPECT_EQ(lines.size(), lists.size());
    EXPECT_EQ(join_arguments(lists[0]), "sh -c 'a b'");
}

} // namespace
} // namespace vesper
