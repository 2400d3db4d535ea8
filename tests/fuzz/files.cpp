// What an operator gives us: policies and profiles.
#include <fnmatch.h>

#include <lzma.h>

#include "base/files.hpp"
#include "model/linux_model.hpp"
#include "model/windows_model.hpp"
#include "os/discovery.hpp"
#include "policy/policy.hpp"
#include "target.hpp"

namespace vesper::fuzz {
namespace {

void policy(Input& input) {
    try {
        const Policy rules =
            parse_policy(std::string(input.rest()), "p.yaml", [](const std::string&) {
                return "{version: 1, apps: []}";
            }).for_guest("vdi-07", "5a53");
        rules.app_for(
            {.executable = "/opt/a/ledger", .program = {.aliases = {R"(C:\Ledger\a.exe)"}}});
    } catch (const Error& error) {
        require(std::string_view(error.what()).starts_with("p.yaml:"), "an error names its file");
    }
}

const Target policy_target("policy", policy, [] {
    return Seeds{
        "version: 1\nmode: audit\nguests: [\"vdi-*\", '5A53']\napps:\n  - name: a\n    path: &p\n"
        "      - 'C:\\Ledger\\*.exe'\n      - /opt/**/l[a-z]?ger\n    exploit: kill\n"
        "    injection: block\n    hooks: audit\n    jit: allow\n  - {name: b, path: *p,"
        " jit: engine, engines: b.so, children: block, libraries: kill}\n",
        "version: 1\ninclude: [{policy: b.yaml, mode: audit, guests: a}]\napps: {name: a, path: "
        "'%WinDir%/a'}\n"
        "exceptions:\n- {app: a, protection: hooks, acts: write, source: {process: /a, parent: "
        "true},\n"
        "  target: {module: b, memory: module_code, exports: c, offsets: 0x10, max_bytes: 5}, "
        "reason: r, expires: 2027-06-30}\n"
        "- {app: a, protection: children, target: {path: /c, command_line: c}, reason: r}\n"
        "- {app: a, protection: libraries, reason: r, target: {sha256: "
        "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef}}\n",
        "%YAML 1.2\n---\n{version: !!str 1, apps: {name: \"\\u00e9\", path: '**/a'}} # c\n...\n",
        "version: 1\r\napps:\r\n- ? name\r\n  : >-\r\n    a\r\n  path: \"C:\\temp\"\r\n---\r\nb: "
        "|\r\n c"};
});

// What `**` means, with no thought for speed.
bool plainly_matches(const std::vector<std::string>& parts, const std::vector<std::string>& names) {
    std::vector<bool> reached(names.size() + 1);
    reached[0] = true;
    for (const std::string& part : parts) {
        std::vector<bool> next(reached.size());
        for (size_t i = 0; i < reached.size(); i++) {
            next[i] = part == "**"
                          ? reached[i] || (i > 0 && next[i - 1])
                          : i > 0 && reached[i - 1] &&
                                fnmatch(part.c_str(), names[i - 1].c_str(), FNM_NOESCAPE) == 0;
        }
        reached = next;
    }
    return reached.back();
}

void pattern(Input& input) {
    const std::string text = input.line();
    const SplitPath path(input.rest());
    try {
        const bool matches = PathPattern(text).matches(path);
        const SplitPath parts(text);
        if (!parts.names.empty() && !path.names.empty() && parts.windows == path.windows &&
            text.find_first_of("%?[") == std::string::npos) {
            require(matches == plainly_matches(parts.names, path.names), "a match is as defined");
        }
    } catch (const Error&) { // NOLINT(bugprone-empty-catch)
    }
}

const Target pattern_target("pattern", pattern, [] {
    return Seeds{"/a/**/b/c*/**/[d-f]?\n/a/b/b/c1/./x//e1", "/**/a/a/b/**\n/a/a/a/b",
                 "c:/b\u00fcro/**/*.exe\nC:\\B\u00dcRO\\x\\a.EXE", "**/a\n\\\\host\\a"};
});

void profile(Input& input) {
    std::string kept;
    try {
        Profile whole(input.rest(), "p.json");
        check_profile(whole);
        name_of(whole);
        kept = whole.used();
    } catch (const Error&) {
        return;
    }
    Profile imported(kept, "kept.json");
    check_profile(imported); // What was good enough to import must be good enough to use.
}

const Target profile_target("profile", profile, [] {
    return Seeds{LinuxModel::profile_text(), WindowsModel::profile_text(),
                 R"({"base_types":{"pointer":{"size":8}},"symbols":{},"user_types":{"page":{)"
                 R"("fields":{"u":{"offset":8,"anonymous":true,"type":{"name":"page"}}}}}})"};
});

constexpr size_t xz_limit = 1 << 20;

void xz(Input& input) {
    try {
        require(unpack_xz(input.rest(), "p.xz", xz_limit).size() <= xz_limit, "the limit holds");
    } catch (const Error&) { // NOLINT(bugprone-empty-catch)
    }
}

const Target xz_target("xz", xz, [] {
    Seeds seeds;
    for (const size_t size : {size_t{0}, size_t{100}, xz_limit, xz_limit + 1}) {
        const std::vector<uint8_t> plain(size, 'a');
        std::array<uint8_t, 1024> packed{};
        size_t length = 0;
        require(lzma_easy_buffer_encode(0, LZMA_CHECK_NONE, nullptr, plain.data(), size,
                                        packed.data(), &length, packed.size()) == LZMA_OK,
                "a seed can be packed");
        seeds.emplace_back(packed.begin(), packed.begin() + length);
    }
    return seeds;
});

} // namespace
} // namespace vesper::fuzz
