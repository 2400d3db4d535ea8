#include "report/secrets.hpp"

#include <glib.h>
#include <memory>
#include <vector>

#include <fmt/format.h>

namespace vesper {
namespace {

using Regex = std::unique_ptr<GRegex, void (*)(GRegex*)>;

// Each matches only the secret: \K drops what leads up to it. They go by text and not by argument,
// since one argument may be a whole script, and Windows has no arguments.
std::vector<Regex> secret_patterns() {
    constexpr std::string_view name =
        R"([\w.-]{0,64}(?:passw(?:or)?d|passphrase|pass(?![a-z])|pwd|secret|token|credential|)"
        R"((?:api|access|private|account|license)[_-]?key|auth(?![a-z])|signature|cookie)[\w.-]{0,64})";
    constexpr std::string_view quoted = R"('(?:[^']|'\\'')*+'?|"(?:[^"\\]|\\.)*+"?)";
    const std::string word = fmt::format(R"((?:{}|[^\s'"])++)", quoted);
    const std::vector<std::string> patterns = {
        // A whole argument in quotes: '--password=two words', 'Cookie: a=b; c=d'.
        fmt::format(
            R"((?<!\S)(['"])[-/]{{0,2}}(?:{}|authorization)\s*[=:]\s*\K(?:'\\''|(?!\1).)++)", name),
        R"(\bauthorization:\s*(?:(?:basic|bearer|token|digest|negotiate)\s+)?\K[^\s'"]+)",
        R"(\bbearer\s+\K[^\s'"]+)",
        // In a URL: its user's password, and its query.
        R"(://[^\s/:@]*:\K[^\s/]+(?=@))",
        fmt::format(R"([?&#;](?:{}|key|sig|code)=\K[^\s&'"]+)", name),
        // --password=x, TOKEN=x, /pass:x and "secret": "x".
        fmt::format(R"((?<![\w.?&#-]){}\\?["']?(?:=|:\s*)\K(?!\*\*\*){})", name, word),
        fmt::format(R"((?<!\S)["']?(?:--?|/){}\s+\K(?!-){})", name, word),
        // Options of one letter, which mean this only to these programs.
        fmt::format(R"((?<!\S)(?:-u|--user|--proxy-user)[\s=]*["']?[^\s:%]*[:%]\K{})", word),
        fmt::format(R"(\b(?:mysql|mariadb|7z|rar|unrar)\w*\b.*?\s-p\K{})", word),
        fmt::format(R"(\b(?:sshpass|login|mongo\w*)\b.*?\s-p\s*\K{})", word),
        fmt::format(R"(\b(?:redis-cli\b.*?\s-a|sqlcmd\b.*?\s-p|ldap\w+\b.*?\s-w)\s*\K{})", word),
        fmt::format(R"(\bnet(?:\.exe)?"?\s+user\s+\S+\s+\K(?!/){})", word),
        // Tokens that say what they are.
        R"(\b(?-i:eyJ[\w-]{8,}\.[\w.-]+|gh[pousr]_\w{20,}|github_pat_\w+|glpat-[\w-]{16,}|)"
        R"(xox[a-z]-[\w-]{10,}|sk[_-][\w-]{20,}|A[KS]IA[0-9A-Z]{16}))",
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
