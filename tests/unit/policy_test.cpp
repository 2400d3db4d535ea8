#include <gmock/gmock.h>

#include "fakes.hpp"
#include "policy/judge.hpp"
#include "protections/exploit/exploit.hpp"

namespace vesper {
namespace {

using testing::HasSubstr;

Policy parse(const std::string& text) {
    return parse_policy(text, "p.yaml");
}

App app_with(const std::string& settings, const std::string& top = "") {
    return parse("version: 1\n" + top + "apps: [{name: a, path: /a, " + settings + "}]").apps.at(0);
}

std::vector<Action> actions_of(const App& app) {
    return {app.action(protection_named("exploit")), app.action(protection_named("injection")),
            app.action(protection_named("hooks"))};
}

TEST(Policy, BlocksEverythingByDefault) {
    const App app = app_with("");
    EXPECT_THAT(actions_of(app), testing::Each(Action::block));
    EXPECT_EQ(exploit::jit_of(app).mode, exploit::Jit::Mode::libraries);
}

TEST(Policy, AuditModeSoftensBlockAndKillButNotAllow) {
    EXPECT_THAT(actions_of(app_with("exploit: kill, hooks: allow", "mode: audit\n")),
                testing::ElementsAre(Action::audit, Action::audit, Action::allow));
}

TEST(Policy, TheFirstAppThatNamesAProcessWins) {
    const Policy policy =
        parse("version: 1\napps: [{name: a, path: [/x, /y]}, {name: b, path: /*}]");
    EXPECT_EQ(policy.app_for({.executable = "/y"})->name, "a");
    EXPECT_EQ(policy.app_for({.executable = "/z"})->name, "b");
    EXPECT_EQ(policy.app_for({.executable = "/z/z", .program = {.aliases = {"/x"}}})->name, "a");
    EXPECT_EQ(policy.app_for({.executable = "/z/z", .program = {.aliases = {"x"}}}), nullptr);
}

TEST(Policy, NamesGuestsByGlobOrUuid) {
    const Policy policy = parse("version: 1\nguests: [vdi-*, 5A53-AB]\napps: []");
    EXPECT_TRUE(policy.covers("vdi-07", "0"));
    EXPECT_TRUE(policy.covers("db", "5a53-ab"));
    EXPECT_FALSE(policy.covers("db", "0"));
    EXPECT_TRUE(parse("version: 1\napps: []").covers("db", "0"));
}

TEST(Policy, MeansTheSameHoweverItWasSaved) {
    const std::string text =
        "Version: 1\r\napps:\r\n  - name: a\r\n    path: /a\r\n    hooks: Kill\r\n";
    std::string utf16 = "\xff\xfe";
    for (const char letter : text) {
        utf16 += {letter, '\0'};
    }
    for (const std::string& saved :
         {text, "\xef\xbb\xbf" + text, utf16, "---\n" + text + "---\n"}) {
        const Policy policy = parse(saved);
        EXPECT_EQ(policy.app_for({.executable = "/a"})->action(protection_named("hooks")),
                  Action::kill);
    }
}

TEST(Policy, AnAccentMeansTheSameHoweverItIsWritten) {
    for (const std::string path :
         {"'C:/Bu\u0308ro.exe'", R"("C:\\B\xFCro.exe")", R"("C:/B\u00fcro.exe")"}) {
        EXPECT_NE(parse("version: 1\napps: {name: a, path: " + path + '}')
                      .app_for({.executable = "C:\\B\u00dcRO.exe"}),
                  nullptr)
            << path;
    }
}

TEST(Policy, AnErrorNamesTheLineTheCauseAndTheFix) {
    const std::string app = "version: 1\napps:\n  - name: a\n";
    const std::map<std::string, std::string> cases = {
        {"", "p.yaml: it is empty; a policy needs `version: 1`"},
        {"apps: []", "p.yaml:1: the policy needs \"version\"; add it"},
        {"version: 2\napps: []",
         "p.yaml:1: version \"2\" is not known; this release reads `version: 1`"},
        {"version: 1\napps:\n", "p.yaml:2: \"apps\" needs keys and values"},
        {"version: 1\napps: []\nguests: []", "p.yaml:3: \"guests\" is an empty list"},
        {"version: 1\napps: []\n---\napps: []", "p.yaml:4: a second document starts here"},
        {app, "p.yaml:3: each entry of \"apps\" needs \"path\""},
        {app + "    path: []", "p.yaml:4: \"path\" is an empty list"},
        {app + "    path: sort", "p.yaml:4: path \"sort\" is not a full path"},
        {app + "    path: /opt/", "p.yaml:4: path \"/opt/\" is a folder; add *"},
        {app + "    path: /a\n    hook: kill",
         "p.yaml:5: unknown key \"hook\"; did you mean \"hooks\"?"},
        {app + "    path: /a\n    hooks: blok",
         "p.yaml:5: \"hooks\" cannot be \"blok\"; did you mean \"block\"?"},
        {app + "    path: /a\n    jit: true",
         "p.yaml:5: \"jit\" cannot be \"true\"; use one of: deny, libraries, engine, allow"},
        {app + "    path: /a\n    engines: b.so",
         "p.yaml:5: \"engines\" has an effect only with `jit: engine`; add that"},
        {app + "    path: /a\n    hooks:", "p.yaml:5: \"hooks\" needs a single value"},
        {app + "    path: /a\n    path: /b", "p.yaml:5: \"path\" is given twice"},
        {app + "    path: /a\n  - {name: a, path: /b}", "p.yaml:5: two apps are called \"a\""},
        {app + R"(    path: "C:\Program Files\a.exe")", "use single quotes"},
        {app + R"(    path: "C:\bin\a.exe")", "use single quotes"},
        {app + R"(    path: "C:\Users\a.exe")", "use single quotes"},
        {app + R"(    path: "C:\Ledger\Ledger.exe")", "use single quotes"},
        {app + R"(    path: "C:/Apps\x64/a.exe")", "p.yaml:4: path \"C:/Appsd/a.exe\" is garbled"},
        {app + R"(    path: "C:\\Apps\Notes.exe")", "use single quotes"},
        {app + R"(    path: "%ProgramFiles%\_a.exe")", "use single quotes"},
        {app + "    path: 'C:\\M\xfcller\\a.exe'", "save the file as UTF-8"},
        {app + R"(    path: &p "C:\\Tools\x86\\a.exe")", "is garbled"},
        {app + R"(    path: "C:\\Tools\xcacls.exe")", "is garbled"},
        {app + "    path: C:\\a.exe, C:\\b.exe", "has two drives"},
        {app + "    path: C:\\a.exe\u200e", "an invisible character"},
        {"version: 1\napps: []\nguests: vdi-*, db", "put [ and ] around a list"},
        {app + "    path: %ProgramFiles%\\a.exe", "put single quotes around"},
        {app + "    path: '%ProgramFile%\\a.exe'", "did you mean \"%ProgramFiles%\"?"},
        {app + "    path: 'C:\\a.exe '", "ends in a space"},
        {app + "\tpath: /a", "p.yaml:4: "},
        {"version: 1\rapps: []\r", "its lines end in CR alone"},
        {"version: 1\nmode:\u00a0audit\napps: []", "replace its no-break spaces"},
        {std::string(100000, '['), "not valid YAML"},
    };
    for (const auto& [text, message] : cases) {
        EXPECT_THAT(error_from([&text = text] { parse(text); }), HasSubstr(message))
            << text.substr(0, 99);
    }
}

TEST(Policy, RefusesAnAliasThatMultipliesPastTheLimit) {
    std::string text = "version: 1\napps:\n  - name: first\n    path: &many [/a";
    for (int i = 0; i < 5000; i++) {
        text += ", /a";
    }
    text += "]\n";
    for (int i = 0; i < 900; i++) {
        text += fmt::format("  - {{name: n{}, path: *many}}\n", i);
    }
    EXPECT_THAT(error_from([&] { parse(text); }), HasSubstr("more than the limit of 10000 paths"));
}

Policy parse_files(const std::map<std::string, std::string>& files) {
    const auto read = [&](const std::string& path) {
        if (!files.contains(path)) {
            throw Error("{}: cannot read it", path);
        }
        return "version: 1\n" + files.at(path);
    };
    return parse_policy(read("d/p.yaml"), "d/p.yaml", read);
}

Action hooks_of(const Policy& policy, const char* guest, const char* path) {
    const Policy own = policy.for_guest(guest, "0");
    const App* app = own.app_for({.executable = path});
    return app != nullptr ? app->action(protection_named("hooks")) : Action::allow;
}

constexpr auto chrome = R"(C:\Program Files\Google\Chrome\Application\chrome.exe)";
constexpr auto firefox = R"(C:\Program Files\Mozilla Firefox\firefox.exe)";

TEST(Include, AShippedPolicyAuditsUntilItsIncludeSaysOtherwise) {
    EXPECT_EQ(hooks_of(parse("version: 1\nmode: enforce\ninclude: Browsers"), "a", chrome),
              Action::audit);
    EXPECT_EQ(
        hooks_of(parse("version: 1\ninclude: {policy: browsers, mode: enforce}"), "a", chrome),
        Action::block);
    EXPECT_EQ(hooks_of(parse("version: 1\nmode: audit\ninclude: {policy: browsers, mode: enforce}"),
                       "a", chrome),
              Action::audit);
    const Policy mixed = parse("version: 1\ninclude: [{policy: chrome, mode: enforce}, browsers]");
    EXPECT_EQ(hooks_of(mixed, "a", chrome), Action::block);
    EXPECT_EQ(hooks_of(mixed, "a", firefox), Action::audit);
    EXPECT_EQ(mixed.apps.size(), 7U);
}

TEST(Include, GivesGuestsRulesOfTheirOwn) {
    const Policy policy = parse_files(
        {{"d/p.yaml",
          "guests: [vdi-*, db]\napps: [{name: own, path: /own, hooks: kill}]\n"
          "include: [{policy: chrome, mode: enforce, guests: vdi-0*}, chrome, .\\s\\db.yaml]"},
         {"d/s/db.yaml", "guests: [db, other]\napps: [{name: all, path: /*}]\ninclude: more.yaml"},
         {"d/s/more.yaml",
          "exceptions: [{app: own, protection: hooks, source: {module: /m}, reason: r}]"}});
    EXPECT_EQ(hooks_of(policy, "vdi-01", chrome), Action::block);
    EXPECT_EQ(hooks_of(policy, "vdi-10", chrome), Action::audit);
    EXPECT_EQ(hooks_of(policy, "db", "/own"), Action::kill);
    EXPECT_EQ(hooks_of(policy, "db", "/a"), Action::block);
    EXPECT_EQ(hooks_of(policy, "vdi-01", "/a"), Action::allow);
    EXPECT_FALSE(policy.covers("other", "0"));
    EXPECT_EQ(policy.for_guest("db", "0").apps.at(0).exceptions.size(), 1U);
    EXPECT_EQ(policy.for_guest("vdi-01", "0").apps.at(0).exceptions.size(), 0U);

    const std::string packed = pack_policy(policy);
    EXPECT_EQ(hooks_of(unpack_policy(packed), "db", "/a"), Action::block);
    EXPECT_THAT(error_from([&] { unpack_policy(packed.substr(0, packed.size() - 1)); }),
                HasSubstr("incomplete"));
}

TEST(Include, AnErrorNamesTheFileThatItIsIn) {
    const auto leading_to = [](const char* next) {
        std::string text = "include:";
        for (int i = 0; i < 20; i++) {
            text += fmt::format("\n- {{policy: {0}, guests: {0}{1}}}", next, i);
        }
        return text;
    };
    const std::vector<std::pair<std::map<std::string, std::string>, std::string>> cases = {
        {{{"d/p.yaml", "include: [browser]"}},
         "d/p.yaml:2: no shipped policy is called \"browser\""},
        {{{"d/p.yaml", "include: [browser]"}}, "did you mean \"browsers\"?"},
        {{{"d/p.yaml", "include: [a.yaml]"}}, "d/p.yaml:2: d/a.yaml: cannot read it"},
        {{{"d/p.yaml", "include: [a.yaml]"}, {"d/a.yaml", "\naps: []"}}, "d/a.yaml:3: unknown key"},
        {{{"d/p.yaml", "include: [a.yaml]"}, {"d/a.yaml", "include: p.yaml"}},
         "d/a.yaml:2: d/p.yaml includes itself"},
        {{{"d/p.yaml", "include: [browsers, {policy: chrome, mode: enforce}]"}},
         "would have no effect"},
        {{{"d/p.yaml", "include: [chrome, {policy: browsers, mode: enforce}]"}},
         "would have no effect"},
        {{{"d/p.yaml", "include: [chrome, {policy: chrome, mode: enforce, guests: a}]"}},
         "would have no effect"},
        {{{"d/p.yaml",
           "include: [{policy: chrome, guests: a}, {policy: chrome, mode: enforce, guests: a}]"}},
         "would have no effect"},
        {{{"d/p.yaml", leading_to("a.yaml")},
          {"d/a.yaml", leading_to("b.yaml")},
          {"d/b.yaml", "apps: []"}},
         "past the limit of 256 includes"},
        {{{"d/p.yaml", "include: [a.yaml]"}, {"d/a.yaml", std::string(1 << 20, ' ')}},
         "larger than the limit of 1 MiB"},
    };
    for (const auto& [files, message] : cases) {
        EXPECT_THAT(error_from([&files = files] { parse_files(files); }), HasSubstr(message));
    }
}

TEST(PathPattern, MeansTheSameHoweverAWindowsPathIsWritten) {
    const std::string path = "C:\\Program Files\\M\u00fcller\\a.exe";
    for (const char* pattern : {"%ProgramFiles%\\M\u00dcLLER\\A.EXE", "%programfiles%/m?ller/a.exe",
                                "%SystemDrive%\\Program Files\\M[\u00fcu]ller\\\\a.exe",
                                "\\\\?\\C:\\Program Files\\*\\a.exe"}) {
        EXPECT_TRUE(PathPattern(pattern).matches(path)) << pattern;
    }
    EXPECT_FALSE(PathPattern("%ProgramFiles(x86)%/**").matches(path));
    EXPECT_TRUE(PathPattern("%LocalAppData%/a.exe").matches(R"(C:\Users\u\AppData\Local\a.exe)"));
    EXPECT_TRUE(PathPattern("//nas/apps/A.exe").matches(R"(\\NAS\apps\a.exe)"));
    EXPECT_TRUE(PathPattern(R"(\\?\UNC\nas\apps\a.exe)").matches(R"(\\NAS\apps\a.exe)"));
    EXPECT_TRUE(PathPattern("C:/a%20b%20c/[%]d[%]").matches(R"(C:\a%20b%20c\%d%)"));
}

TEST(PathPattern, ALiteralOneMatchesItsPathAndNoNeighbour) {
    for (const auto& [path, other] :
         std::map<std::string, std::string>{{"/a/*", "/a/b"},
                                            {"/a/**/[b]?", "/a/c/bb"},
                                            {"/a\n\u2028b", "/ab"},
                                            {R"(C:\%WinDir%\a)", R"(C:\Windows\a)"}}) {
        const PathPattern pattern(PathPattern::literal(path));
        EXPECT_TRUE(pattern.matches(path)) << path;
        EXPECT_FALSE(pattern.matches(other)) << path;
    }
}

TEST(PathPattern, AStarStaysWithinOneName) {
    EXPECT_TRUE(PathPattern("/usr/bin/python3*").matches("/usr/bin/python3.11"));
    EXPECT_TRUE(PathPattern("/opt/*/app").matches("/opt/.v2//./app"));
    EXPECT_FALSE(PathPattern("/opt/*").matches("/opt/a/b"));
    EXPECT_FALSE(PathPattern("/usr/bin/sort").matches("/usr/bin/Sort"));
    EXPECT_TRUE(PathPattern("/opt/**").matches("/opt/a/b"));
    EXPECT_TRUE(PathPattern("**/sort").matches("/sort"));
    EXPECT_FALSE(PathPattern("**/sort").matches("/usr/bin/resort"));
}

TEST(PathPattern, AWindowsPathIgnoresCaseAndTakesEitherSlash) {
    EXPECT_TRUE(PathPattern("c:/program files/*/app.exe").matches(R"(C:\Program Files\L\APP.EXE)"));
    EXPECT_FALSE(PathPattern(R"(C:\app.exe)").matches("/C:/app.exe"));
    EXPECT_FALSE(PathPattern("/*/app.exe").matches(R"(C:\app.exe)"));
}

TEST(Judge, JitPermitsPrivateMemoryAlone) {
    const App app = app_with("jit: allow, exploit: kill");
    EXPECT_EQ(judge(app, {.memory = Memory::private_memory}).action, Action::allow);
    for (const Memory memory :
         {Memory::stack, Memory::shared_memory, Memory::file, Memory::rewritten_code}) {
        EXPECT_EQ(judge(app, {.memory = memory}).action, Action::kill);
    }
}

TEST(Judge, AFileWriteIsNeverStoppedAndAnUndroppableWriteKills) {
    const Operation file{.kind = Operation::Kind::write_file, .memory = Memory::module_code};
    EXPECT_EQ(judge(app_with("hooks: kill"), file).action, Action::audit);
    EXPECT_EQ(judge(app_with("hooks: allow"), file).action, Action::allow);
    const Operation swap{.kind = Operation::Kind::replace_page,
                         .memory = Memory::import_table,
                         .can_be_dropped = false};
    EXPECT_EQ(judge(app_with(""), swap).action, Action::kill);
    EXPECT_EQ(judge(app_with("hooks: audit"), swap).action, Action::audit);
}

} // namespace
} // namespace vesper
