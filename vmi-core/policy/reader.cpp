#include "policy/reader.hpp"

#include <algorithm>
#include <numeric>
#include <sstream>
#include <strings.h>
#include <utility>

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>

namespace vesper {
namespace {

constexpr size_t longest_text = 4096;

size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : a) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j < row.size(); j++) {
            const size_t replace = std::exchange(diagonal, row[j]) + (letter == b[j - 1] ? 0 : 1);
            row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
        }
    }
    return row.back();
}

std::string advice(std::string_view wrong, const Value::Words& words) {
    const auto distance = [&](std::string_view word) { return edit_distance(wrong, word); };
    const std::string_view nearest = *std::ranges::min_element(words, {}, distance);
    return distance(nearest) <= 2 ? fmt::format("did you mean \"{}\"?", nearest)
                                  : fmt::format("use one of: {}", fmt::join(words, ", "));
}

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

auto find_word(const Value::Words& words, const std::string& text) {
    return std::ranges::find_if(words, [&](std::string_view word) {
        return word.size() == text.size() &&
               strncasecmp(word.data(), text.data(), word.size()) == 0;
    });
}

} // namespace

Value::Value(const YAML::Node& node, std::string name, std::string origin, int line)
    : node_(node), name_(std::move(name)), origin_(std::move(origin)),
      line_(node.IsNull() ? line : node.Mark().line + 1) {}

Value Value::parse(const std::string& text, const std::string& origin) {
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
        Value(documents[1], "", origin, 1)
            .fail("a second document starts here; merge it with the first");
    }
    return {documents[0], "the policy", origin, 1};
}

void Value::fail(std::string_view problem) const {
    throw Error("{}:{}: {}", origin_, line_, problem);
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

size_t Value::choice(const Words& words) const {
    const auto found = find_word(words, text());
    if (found == words.end()) {
        fail(fmt::format("{} cannot be {:?}; {}", name_, text(), advice(text(), words)));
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
        values.push_back({item, "each entry of " + name_, origin_, line_});
    }
    return values;
}

std::map<std::string_view, Value> Value::mapping(const Words& allowed,
                                                 const Words& required) const {
    if (!node_.IsMap()) {
        fail(fmt::format("{} needs keys and values, such as `{}: ...`", name_, allowed[0]));
    }
    std::map<std::string_view, Value> values;
    for (const auto& pair : node_) {
        const Value key(pair.first, "a key", origin_, line_);
        const auto word = find_word(allowed, key.text());
        if (word == allowed.end()) {
            key.fail(fmt::format("unknown key {:?}; {}", key.text(), advice(key.text(), allowed)));
        }
        const Value value(pair.second, fmt::format("\"{}\"", *word), origin_, key.line_);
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
