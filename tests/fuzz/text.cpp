// A guest's strings, on their way to a policy and to an alert.
#include "base/text.hpp"
#include "report/record.hpp"
#include "target.hpp"

namespace vesper::fuzz {
namespace {

bool is_text(std::string text) {
    std::ranges::replace(text, '\0', ' ');
    return is_utf8(text);
}

void text(Input& input) {
    const std::string_view bytes = input.rest();
    std::u16string units(bytes.size() / 2, u'\0');
    bytes.copy(reinterpret_cast<char*>(units.data()), 2 * units.size());
    const std::string converted = to_utf8(units);
    require(is_text(converted) && converted.size() >= units.size(), "no unit is lost or garbled");
    const std::string upper = upper_case(bytes);
    require(is_utf8(upper) && upper_case(upper) == upper,
            "folding case twice changes nothing more");
}

const Target text_target("text", text, [] {
    return Seeds{"a\u00fc\u0434\U0001f600\xff", std::string("a\0\x3d\xd8\x00\xde\x00\xdc", 8)};
});

// A guest's string that got out of its quotes would change how many of these are outside any.
size_t structure_of(const std::string& line) {
    size_t marks = 0;
    bool quoted = false;
    for (size_t i = 0; i < line.size(); i++) {
        require(line[i] >= ' ' && line[i] <= '~', "an alert is one line of printable ASCII");
        quoted = quoted != (line[i] == '"');
        marks += quoted ? 0 : 1;
        i += line[i] == '\\' ? 1 : 0;
    }
    return marks;
}

size_t keys_in(const std::string& cef) {
    size_t keys = 0;
    for (size_t i = 0; i < cef.size(); i += cef[i] == '\\' ? 2 : 1) {
        keys += cef[i] == '=' ? 1 : 0;
    }
    return keys;
}

void alert(Input& input) {
    Alert real{{protections()[input.below(protections().size())], Action(input.below(4))}, "app"};
    real.operation = {input.pick(real.verdict.protection->descriptor().operations),
                      Memory(input.below(9)),
                      {Va{input.below(2)}}};
    real.operation.target.symbols.resize(1);
    real.operation.instruction.address = Va{input.below(2)};
    real.operation.source = ProcessInfo{SpaceId{input.below(2)}};
    real.callers.resize(1);
    Alert plain = real;
    const auto strings = [](Alert& of) {
        return std::array{&of.process.executable,
                          &of.operation.target.module,
                          of.operation.target.symbols.data(),
                          &of.operation.source->executable,
                          &of.details.command_line,
                          &of.details.user_name,
                          &of.details.parent_executable,
                          &of.operation.command_line,
                          of.callers.data()};
    };
    for (size_t i = 0; i < strings(real).size(); i++) {
        *strings(real).at(i) = i == 0 ? std::string(input.take(input.below(64))) : input.line();
        *strings(plain).at(i) = strings(real).at(i)->empty() ? "" : "a";
    }
    const std::string& name = real.process.executable;
    require(structure_of(to_ecs({name, 'a' + name}, real, {})) ==
                    structure_of(to_ecs({"a", "a"}, plain, {})) &&
                structure_of(gap_to_ecs({}, {}, name, {})) ==
                    structure_of(gap_to_ecs({}, {}, "a", {})),
            "a guest's strings are only data");
    const auto cef_of = [](const Alert& of) {
        return to_cef(read_record(to_ecs({"a", "a"}, of, {})).value());
    };
    const std::string cef = cef_of(real);
    require(printable(cef) == cef && cef.size() < 8000 && keys_in(cef) == keys_in(cef_of(plain)),
            "and so they are in CEF");
}

const Target alert_target("alert", alert, [] {
    return Seeds{"\1\2\1\1\1\1\1\10/a\"{}\\\n\x1b"
                 "C:\\b.dll\n\xed\xa0\x80\n/\U0001f600\xff\n\"\n=\n/\n|\n\\"};
});

} // namespace
} // namespace vesper::fuzz
