#include "policy/reader.hpp"

#include <algorithm>
#include <charconv>
#include <sstream>
#include <utility>

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>

#include "base/text.hpp"

namespace vesper {
namespace {

constexpr size_t longest_text = 4096;
constexpr size_t cost_of_value = 32; // Beside its text.

std::string_view syntax_advice(const std::string& text, const YAML::Exception& error) {
    const auto holds = [](const std::string& all, std::string_view part) {
        return all.find(part) != std::string::npos;
    };
    if (holds(error.msg, "escape") || holds(error.msg, "hex number")) {
        return "use single quotes for Windows paths";
    }
    if (holds(text, "\r") && !holds(text, "\n")) {
        return "its lines end in CR alone, so save it with LF or CRLF";
    }
    if (holds(text, "\u00a0")) {
        return "replace its no-break spaces with plain ones";
    }
    if (holds(text, ": %") || holds(text, "- %") || holds(text, "[%") || holds(text, ": *") ||
        holds(text, "- *")) {
        return "put single quotes around a value that starts with % or *";
    }
    if (text.starts_with("```")) {
        return "remove the ``` lines around it";
    }
    return "check the quotes and brackets, and indent with spaces, not tabs";
}

// yaml-cpp does not get past a comma where a document should start. It makes empty documents there
// for ever.
struct Progress final : YAML::EventHandler {
    void OnDocumentStart(const YAML::Mark& mark) override {
        if (std::exchange(position, mark.pos) == mark.pos) {
            throw YAML::ParserException(mark, "a stray comma or other sign");
        }
    }
    void OnDocumentEnd() override {}
    void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
    void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
    void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  const std::string&) override {}
    void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                         YAML::EmitterStyle::value) override {}
    void OnSequenceEnd() override {}
    void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                    YAML::EmitterStyle::value) override {}
    void OnMapEnd() override {}

    int position = -1;
};

std::vector<YAML::Node> load_documents(const std::string& text) {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    for (Progress progress; parser.HandleNextDocument(progress);) {
    }
    return YAML::LoadAll(text);
}

auto find_word(Value::Words words, const std::string& text) {
    return std::ranges::find_if(
        words, [&](std::string_view word) { return same_ignoring_case(word, text); });
}

} // namespace

struct Value::Document {
    std::string origin;
    std::vector<std::string> lines; // Only their ASCII can be relied on.
    Allowance& allowance;
};

Value::Value(const YAML::Node& node, std::string name, std::shared_ptr<Document> document, int line)
    : node_(node), name_(std::move(name)), document_(std::move(document)),
      line_(node.IsNull() ? line : node.Mark().line + 1) {
    size_t& used = document_->allowance.used;
    used += cost_of_value + (node.IsScalar() ? node.Scalar().size() : 0);
    if (used > Allowance::limit) {
        fail(fmt::format("with its aliases and includes written out, the policy is larger than the "
                         "limit of {} MiB",
                         Allowance::limit >> 20));
    }
}

Value Value::parse(const std::string& text, const std::string& origin, Allowance& allowance) {
    const auto document = std::make_shared<Document>(Document{origin, {}, allowance});
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line);) {
        std::erase(line, '\0');
        document->lines.push_back(std::move(line));
    }
    std::vector<YAML::Node> documents;
    try {
        documents = load_documents(text);
    } catch (const YAML::Exception& error) {
        throw Error("{}:{}: not valid YAML: {}; {}", origin, error.mark.line + 1, error.msg,
                    syntax_advice(text, error));
    }
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    if (documents.empty()) {
        throw Error("{}: it is empty; a policy needs `version: 1` and a list of `apps`", origin);
    }
    if (documents.size() > 1) {
        Value(documents[1], "", document, 1)
            .fail("a second document starts here; merge it with the first");
    }
    return {documents[0], "the policy", document, 1};
}

std::string Value::where() const {
    return fmt::format("{}:{}", document_->origin, line_);
}

void Value::fail(std::string_view problem) const {
    throw Error("{}: {}", where(), problem);
}

// Programs that write YAML give \xNN only for letters past ASCII, and in upper case.
bool Value::has_needless_escape() const {
    const auto& lines = document_->lines;
    const std::string& raw = lines.at(std::min<size_t>(line_, lines.size()) - 1);
    char quote = 0;
    for (size_t i = 0; node_.Tag() == "!" && i < raw.size() && i < longest_text; i++) {
        if (quote == '"' && raw[i] == '\\') {
            const std::string escape = raw.substr(++i, 3) + "   ";
            if ((escape[0] == ' ' && i < raw.size()) ||
                (escape[0] == 'x' && (escape[1] < 'A' || escape[1] > 'F' || escape[2] > 'F'))) {
                return true;
            }
        } else if (raw[i] == quote || (quote == 0 && (raw[i] == '"' || raw[i] == '\''))) {
            quote = quote == 0 ? raw[i] : '\0';
        }
    }
    return false;
}

uint64_t Value::number(uint64_t least, uint64_t most) const {
    const std::string digits = text();
    const bool hex = same_ignoring_case(digits.substr(0, 2), "0x");
    const char* end = digits.data() + digits.size();
    uint64_t value = 0;
    const auto read = std::from_chars(digits.data() + (hex ? 2 : 0), end, value, hex ? 16 : 10);
    if (read.ec != std::errc{} || read.ptr != end || value < least || value > most) {
        fail(fmt::format("{} cannot be {:?}; give a whole number from {} to {}", name_, digits,
                         least, most));
    }
    return value;
}

std::string Value::text() const {
    if (!node_.IsScalar() || node_.Scalar().empty()) {
        fail(fmt::format("{} needs a single value", name_));
    }
    if (node_.Scalar().size() > longest_text) {
        fail(fmt::format("{} is longer than the limit of {} bytes", name_, longest_text));
    }
    return node_.Scalar();
}

size_t Value::choice(Words words) const {
    const auto found = find_word(words, text());
    if (found == words.end()) {
        fail(fmt::format("{} cannot be {:?}; {}", name_, text(), spelling_advice(text(), words)));
    }
    return found - words.begin();
}

std::vector<Value> Value::list(size_t limit) const {
    if (!node_.IsSequence()) {
        return {*this};
    }
    if (node_.size() > limit) {
        fail(fmt::format("{} has more than the limit of {} entries", name_, limit));
    }
    std::vector<Value> values;
    for (const YAML::Node& item : node_) {
        values.push_back({item, "each entry of " + name_, document_, line_});
    }
    return values;
}

std::vector<Value> Value::some(size_t limit) const {
    std::vector<Value> values = list(limit);
    if (values.empty()) {
        fail(fmt::format("{} is an empty list; give at least one", name_));
    }
    return values;
}

Value::Keys Value::mapping(const std::vector<std::string_view>& keys,
                           std::initializer_list<std::string_view> required) const {
    const Words allowed(keys);
    if (!node_.IsMap()) {
        fail(fmt::format("{} needs keys and values, such as `{}: ...`", name_, allowed[0]));
    }
    Keys values;
    for (const auto& pair : node_) {
        const Value key(pair.first, "a key", document_, line_);
        const auto word = find_word(allowed, key.text());
        if (word == allowed.end()) {
            key.fail(fmt::format("unknown key {:?}; {}", key.text(),
                                 spelling_advice(key.text(), allowed)));
        }
        const Value value(pair.second, fmt::format("\"{}\"", *word), document_, key.line_);
        if (!values.emplace(*word, value).second) {
            key.fail(fmt::format("\"{}\" is given twice; keep one", *word));
        }
    }
    for (const std::string_view key : required) {
        if (!values.contains(key)) {
            fail(fmt::format("{} needs \"{}\"; add it", name_, key));
        }
    }
    return values;
}

} // namespace vesper
