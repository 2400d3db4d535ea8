#include "report/secrets.hpp"

#include <glib.h>
#include <memory>
#include <vector>

#include <fmt/format.h>

namespace vesper {
namespace {

using Regex = std::unique_ptr<GRegex, void (*)(GRegex*)>;

// Quotes, as deep as a script within an argument may have them.
constexpr std::string_view quotes = R"(['"\\]*)";
// Up to the quote that the last group has matched.
constexpr std::string_view rest_in_quotes = R"((?:'\\''|(?!\g{-1}).)++)";
constexpr std::string_view word = R"((?:'(?:[^']|'\\'')*+'?|"(?:[^"\\]|\\.)*+"?|[^\s'"])++)";

// The rest of an argument that starts with `lead`, whether or not all of it is in quotes.
std::string after(std::string_view lead) {
    return fmt::format(R"((?:{0}?(['"]){1}\K{2}|{1}\K(?!\*\*\*){3}))", quotes, lead, rest_in_quotes,
                       word);
}

// The argument that follows `option`.
std::string next_to(std::string_view option) {
    return fmt::format(R"({0}{1}{0}\s+\K(?!{0}-){2})", quotes, option, word);
}

// Each matches only the secret: \K drops what leads up to it. They go by text and not by argument,
// since one argument may be a whole script, and Windows has no arguments.
std::vector<Regex> secret_patterns() {
    const std::string name =
        R"([\w.-]{0,64}(?:passw(?:or)?d|passphrase|pass(?![a-z])|pwd|secret|token|credential|)"
        R"((?:api|access|private|account|license|(?<![a-z]))key(?![a-z])|auth(?![a-z])|signature|)"
        R"(cookie)[\w.-]{0,64})";
    const std::string start = R"((?<!\S))";
    const std::string header = R"(\b(?:authorization|cookie):\s*\K)";
    const std::string user = R"((?:-[a-z]{0,8}u|--user|--proxy-user))";
    const auto option_of = [](const std::string& programs, const char* option) {
        return fmt::format(R"(\b(?:{})\b.*?\s(?:{}|{}))", programs, next_to(option), after(option));
    };
    const std::vector<std::string> patterns = {
        fmt::format(R"((['"])[^'"]*?{}{})", header, rest_in_quotes),
        header + R"([^'"]+)",
        R"(\bbearer\s+\K[^\s'"]+)",
        // In a URL: its user's password, and its query.
        R"(://[^\s/:@]*:\K[^\s/]+(?=@))",
        fmt::format(R"([?&#;](?:{}|sig|code)=\K[^\s&'"]+)", name),
        // --password=x, TOKEN=x, /pass:x, "secret": "x" and --password x.
        start + after("[-/]{0,2}" + name + "[=:](?!\\s)"),
        fmt::format(R"((?<![\w.?&#-]){}\\?["']?(?:=|:\s*)\K(?!\*\*\*){})", name, word),
        start + next_to("(?:--?|/)" + name),
        // Options of one letter, which mean this only to these programs.
        fmt::format(R"({}{}{}{}\s+{})", start, quotes, user, quotes, after(R"([^\s:%]*[:%])")),
        start + after(R"((?:(?-i:-u)|--user=|--proxy-user=)[^\s:%]*[:%])"),
        R"(\b(?:mysql|mariadb|7z|rar|unrar)\w*\b.*?\s)" + after("-p"),
        option_of(R"(sshpass|login|mongo\w*|sqlcmd)", "-p"),
        option_of("redis-cli", "-a"),
        option_of(R"(ldap\w+)", "-w"),
        fmt::format(R"(\bnet(?:\.exe)?"?\s+user\s+\S+\s+\K(?!/){})", word),
        // Tokens that say what they are.
        R"(\b(?-i:eyJ[\w-]{8,}\.[\w.-]+|gh[pousr]_\w{20,}|github_pat_\w+|glpat-[\w-]{16,}))",
        R"(\b(?-i:xox[a-z]-[\w-]{10,}|sk[_-][\w-]{20,}|A[KS]IA[0-9A-Z]{16}))",
    };
    std::vector<Regex> compiled;
    compiled.reserve(patterns.size());
    for (const std::string& pattern : patterns) {
        constexpr auto flags = GRegexCompileFlags(G_REGEX_CASELESS | G_REGEX_RAW | G_REGEX_DOTALL);
        compiled.emplace_back(g_regex_new(pattern.c_str(), flags, {}, nullptr), g_regex_unref);
    }
    return compiled;
}

} // namespace

std::string mask_secrets(std::string line) {
    static const std::vector<Regex> patterns = secret_patterns();
    for (const Regex& pattern : patterns) {
        const std::unique_ptr<char, void (*)(void*)> masked(
            g_regex_replace_literal(pattern.get(), line.c_str(), -1, 0, "***", {}, nullptr),
            g_free);
        line = masked ? masked.get() : "***"; // It was too much work to match.
    }
    return line;
}

} // namespace vesper
