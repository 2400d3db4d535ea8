#include "report/record.hpp"

#include <nlohmann/json.hpp>

#include "base/json_shape.hpp"
#include "base/text.hpp"

namespace vesper {
namespace {

using JsonValue = nlohmann::json;
using Texts = std::vector<std::string>;

constexpr size_t depth_limit = 32;

template <class T, size_t count>
T named(const Names<count>& names, const JsonValue& word) {
    const auto found = std::ranges::find(names, word.get<std::string>());
    if (found == names.end()) {
        throw std::invalid_argument("a word that we do not write");
    }
    return T(found - names.begin());
}

const JsonValue& part(const JsonValue& json, const char* key) {
    static const JsonValue none = JsonValue::object();
    return json.contains(key) ? json.at(key) : none;
}

uint64_t hex_at(const JsonValue& json, const char* key) {
    return std::stoull(json.value(key, "0"), nullptr, 16);
}

Location location_in(const JsonValue& json, const char* address_key) {
    Location place{.address = Va{hex_at(json, address_key)},
                   .module = json.value("module", ""),
                   .offset = hex_at(json, "offset"),
                   .other_paths = json.value("other_paths", Texts{}),
                   .symbols = json.value("aliases", Texts{}),
                   // Earlier releases did not say, and it must not pass for the symbol's start.
                   .symbol_offset = json.value("symbol_offset", uint64_t{UINT32_MAX}),
                   .code = from_hex(json.value("code", "")),
                   .wide = json.value("bits", 64) == 64};
    if (json.contains("symbol")) {
        place.symbols.insert(place.symbols.begin(), json.at("symbol"));
    }
    return place;
}

ProcessDetails details_in(const JsonValue& process, const JsonValue& user) {
    return {user.value("id", ""), user.value("name", ""), process.value("command_line", ""),
            part(process, "parent").is_object() ? part(process, "parent").value("executable", "")
                                                : ""};
}

Operation::Kind kind_named(const std::string& name, const Protection& protection) {
    for (const Operation::Kind kind : protection.descriptor().operations) {
        if (name_of(kind) == name) {
            return kind;
        }
    }
    throw std::invalid_argument("not an operation of that protection");
}

Alert alert_in(const JsonValue& json) {
    const JsonValue& details = json.at("vesper");
    const JsonValue& source = part(details, "source");
    const JsonValue& rule = json.at("rule");
    Alert alert{.verdict = {&protection_named(rule.at("category").get<std::string>()),
                            named<Action>(outcome_names, json.at("event").at("action"))}};
    if (rule.contains("name")) {
        alert.app = rule.at("name");
        alert.process = {.pid = json.at("process").at("pid"),
                         .executable = json.at("process").at("executable"),
                         .started_as = details.value("started_as", ""),
                         .parent = part(json.at("process"), "parent").value("pid", 0U)};
        alert.details = details_in(json.at("process"), part(json, "user"));
    }
    alert.process.program = {details.value("other_paths", Texts{}),
                             details.value("aliases", Texts{})};
    alert.process.script = {details.value("script_paths", Texts{}),
                            details.value("script_aliases", Texts{})};
    if (alert.process.script.empty()) { // Alerts from before 0.4 have no other name.
        alert.process.program.add_alias(alert.process.started_as);
    }
    Operation& operation = alert.operation;
    operation.kind = kind_named(details.at("act"), *alert.verdict.protection);
    operation.memory = named<Memory>(memory_names, details.at("target").at("memory"));
    operation.target = location_in(details.at("target"), "address");
    operation.size = details.value("size", uint64_t{0});
    operation.count = details.value("count", uint64_t{0});
    operation.spills = details.value("spills", false);
    operation.can_be_dropped = !details.value("irreversible", false);
    if (source.contains("pid")) {
        operation.source = {.pid = source.at("pid"),
                            .executable = source.at("executable"),
                            .program = {source.value("other_executables", Texts{})}};
    }
    operation.by_parent = source.value("parent", false);
    operation.instruction = location_in(source, "instruction");
    operation.caller = location_in(part(source, "caller"), "address");
    alert.source_details = details_in(source, part(source, "user"));
    alert.callers = details.value("callers", Texts{});
    operation.sha256 = part(part(json, "file"), "hash").value("sha256", "");
    operation.command_line = details.at("target").value("command_line", "");
    if (details.contains("grant")) {
        const JsonValue& grant = details.at("grant");
        operation.grant = {grant.at("by_program"), grant.at("indirect"), grant.at("on_data")};
    }
    if (details.contains("suspects")) {
        operation.candidate_modules = details.at("suspects").get<Texts>();
    }
    return alert;
}

WallTime time_of(const std::string& timestamp) {
    std::tm parts{};
    const char* rest = strptime(timestamp.c_str(), "%Y-%m-%dT%H:%M:%S.", &parts);
    if (rest == nullptr || parts.tm_year < 70 || parts.tm_year > 300) {
        throw std::invalid_argument("not a time");
    }
    return std::chrono::system_clock::from_time_t(timegm(&parts)) +
           std::chrono::milliseconds(std::stoi(rest));
}

} // namespace

std::optional<Record> read_record(std::string_view line) {
    if (JsonShape(line).depth > depth_limit) {
        return std::nullopt;
    }
    try {
        const JsonValue json = JsonValue::parse(line);
        const JsonValue& event = json.at("event");
        const JsonValue& details = part(json, "vesper");
        Record record{.id = event.value("id", ""),
                      .timestamp = json.at("@timestamp"),
                      .guest = {json.at("host").at("name"),
                                json.at("host").value("id", ""),
                                {json.at("host").value("ip", Texts{}),
                                 json.at("host").value("mac", Texts{})}},
                      .action = event.at("action"),
                      .message = json.at("message"),
                      .reason = event.value("reason", ""),
                      .routine = event.value("kind", "") == "event",
                      .cause = details.value("cause", ""),
                      .count = details.value("count", uint64_t{0}),
                      .unrecorded = details.value("unrecorded", uint64_t{0}),
                      .duration = event.value("duration", uint64_t{0}),
                      .digest = part(details, "policy").value("digest", ""),
                      .mode = part(details, "policy").value("mode", "")};
        record.time = time_of(record.timestamp);
        if (json.contains("rule")) {
            record.alert = alert_in(json);
        }
        return record;
    } catch (const JsonValue::exception&) {
        return std::nullopt;
    } catch (const std::logic_error&) {
        return std::nullopt;
    }
}

} // namespace vesper
