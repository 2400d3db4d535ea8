#include "policy/rules.hpp"

#include <glib.h>

#include <fmt/format.h>

#include "base/text.hpp"

namespace vesper {
namespace {

// In all, since an alias can repeat a long list for every app.
constexpr size_t pattern_limit = 10000;
constexpr size_t list_limit = 1000;
constexpr uint64_t offset_limit = uint64_t{1} << 47;

constexpr Names<2> jit_names = {"deny", "allow"};
constexpr Names<2> truth_names = {"false", "true"};

// The kinds of memory that each protection meets.
std::vector<Memory> memories_of(Protection protection) {
    using enum Memory;
    switch (protection) {
    case Protection::exploit:
        return {private_memory, stack, shared_memory, file, rewritten_code};
    case Protection::injection:
        return {module_code, import_table, any};
    default:
        return {module_code, import_table};
    }
}

std::vector<Act::Kind> acts_of(Protection protection) {
    std::vector<Act::Kind> kinds;
    for (size_t kind = 0; kind < act_names.size(); kind++) {
        if (protection_against(Act::Kind(kind)) == protection) {
            kinds.push_back(Act::Kind(kind));
        }
    }
    return kinds;
}

// An alert says "any" of memory that is neither code nor an import table, which in a rule would
// read as all of it.
std::string_view word_for(Memory memory) {
    return memory == Memory::any ? "data" : name_of(memory);
}
std::string_view word_for(Act::Kind kind) {
    return name_of(kind);
}

template <class T>
std::vector<T> choices(const Value& value, const std::vector<T>& possible, std::string& note) {
    std::vector<std::string_view> words;
    words.reserve(possible.size());
    for (const T one : possible) {
        words.push_back(word_for(one));
    }
    std::vector<T> chosen;
    for (const Value& item : value.some(list_limit)) {
        chosen.push_back(possible.at(item.choice(words)));
        note += word_for(chosen.back());
    }
    return chosen;
}

std::chrono::sys_days date_of(const Value& value) {
    using namespace std::chrono;
    const std::string text = value.text();
    std::tm parts{};
    const char* end = strptime(text.c_str(), "%Y-%m-%d", &parts);
    const year_month_day date{year(parts.tm_year + 1900), month(parts.tm_mon + 1),
                              day(parts.tm_mday)};
    if (end == nullptr || *end != '\0' || !date.ok() || date.year() < year(2000)) {
        value.fail(fmt::format("\"expires\" cannot be {:?}; give a day as YYYY-MM-DD", text));
    }
    // The clock's own range ends in 2262.
    return std::min<sys_days>(date, year(2200) / January / 1);
}

void refuse(const Value::Keys& keys, std::initializer_list<std::string_view> unfit,
            std::string_view why) {
    for (const std::string_view key : unfit) {
        if (keys.contains(key)) {
            keys.at(key).fail(fmt::format("\"{}\" could never match here: {}", key, why));
        }
    }
}

} // namespace

std::string RuleReader::noted(const Value& value) {
    std::string text = value.text();
    conditions_ += text + '\n';
    return text;
}

std::vector<PathPattern> RuleReader::paths(const Value& value, Bare bare) {
    std::vector<PathPattern> patterns;
    for (const Value& path : value.some(pattern_limit)) {
        if (++paths_ > pattern_limit) {
            value.fail(
                fmt::format("the policy has more than the limit of {} paths", pattern_limit));
        }
        const std::string text = noted(path);
        if (!text.starts_with('/') && path.has_needless_escape()) {
            path.fail(fmt::format("path {:?} is garbled; a backslash in double quotes is an "
                                  "escape, so use single quotes",
                                  text));
        }
        const bool anywhere = bare == Bare::anywhere && text.find_first_of("/\\:") == text.npos;
        try {
            const std::string start = anywhere ? "**/" : "";
            patterns.emplace_back(start + text);
            // Some editors save a letter and its accent apart, as few names on a disk are.
            const std::unique_ptr<char, void (*)(void*)> composed(
                is_utf8(text) ? g_utf8_normalize(text.c_str(), -1, G_NORMALIZE_NFC) : nullptr,
                g_free);
            if (composed && text != composed.get()) {
                patterns.emplace_back(start + composed.get());
            }
        } catch (const Error& error) {
            path.fail(error.what());
        }
    }
    return patterns;
}

App RuleReader::app(const Value& value) {
    const auto keys = value.mapping(
        {"name", "path", "exploit", "injection", "hooks", "jit", "track"}, {"name", "path"});
    App app;
    app.name = keys.at("name").text();
    app.origin = value.where();
    app.paths = paths(keys.at("path"));
    for (size_t i = 0; i < protection_names.size(); i++) {
        if (const auto given = keys.find(protection_names.at(i)); given != keys.end()) {
            app.actions.at(i) = Action(given->second.choice(action_names));
        }
    }
    app.jit = keys.contains("jit") && keys.at("jit").choice(jit_names) == 1;
    app.track = keys.contains("track") && keys.at("track").choice(truth_names) == 1;
    return app;
}

void RuleReader::read_source(const Value& value, Exemption& exemption) {
    const auto keys = value.mapping({"module", "process", "parent"});
    if (exemption.protection == Protection::exploit) {
        refuse(keys, {"module", "process", "parent"}, "an execution has no source");
    } else if (exemption.protection == Protection::injection) {
        refuse(keys, {"module"}, "the source of an injection is known by its \"process\"");
    }
    if (keys.contains("module")) {
        conditions_ += "from module\n";
        exemption.source.modules = paths(keys.at("module"));
    }
    if (keys.contains("process")) {
        conditions_ += "from process\n";
        exemption.source.processes = paths(keys.at("process"));
    }
    exemption.source.parent = keys.contains("parent") && keys.at("parent").choice(truth_names) == 1;
    conditions_ += exemption.source.parent ? "from parent\n" : "";
    if (exemption.source.parent && keys.contains("module")) {
        refuse(keys, {"parent"}, "a \"module\" is one of the protected process's own");
    }
}

void RuleReader::read_target(const Value& value, Exemption& exemption) {
    const auto keys =
        value.mapping({"module", "memory", "exports", "imports", "offsets", "max_bytes"});
    Exemption::Target& target = exemption.target;
    if (exemption.protection == Protection::exploit) {
        refuse(keys, {"exports", "imports", "offsets", "max_bytes"},
               "it is for writes; name the kind of \"memory\" that may run");
    }
    if (keys.contains("module")) {
        conditions_ += "to module\n";
        target.modules = paths(keys.at("module"), Bare::anywhere);
    }
    if (keys.contains("memory")) {
        target.memory = choices(keys.at("memory"), memories_of(exemption.protection), conditions_);
    }
    for (const auto& [key, names] :
         {std::pair("exports", &target.exports), {"imports", &target.imports}}) {
        if (keys.contains(key)) {
            conditions_ += key;
            for (const Value& name : keys.at(key).some(list_limit)) {
                names->push_back(noted(name));
            }
        }
    }
    if (keys.contains("offsets")) {
        if (!keys.contains("module")) {
            keys.at("offsets").fail("\"offsets\" needs the \"module\" that they are in; add it");
        }
        for (const Value& offset : keys.at("offsets").some(list_limit)) {
            target.offsets.push_back(offset.number(0, offset_limit));
        }
    }
    target.max_bytes = keys.contains("max_bytes") ? keys.at("max_bytes").number(1, 1 << 30)
                       : target.names_places()    ? hook_size
                                                  : 0;
    conditions_ += fmt::format("{} {}", fmt::join(target.offsets, " "), target.max_bytes);

    if (std::ranges::any_of(exemption.acts,
                            [](Act::Kind kind) { return kind > Act::Kind::write_remote; })) {
        value.fail("of injections, only write_remote has a \"target\"; give the other acts an "
                   "exception of their own");
    }
    if (exemption.acts == std::vector{Act::Kind::write_file}) {
        refuse(keys, {"exports", "imports", "offsets", "max_bytes"},
               "a write to a file has no known size");
    }
    const auto may_be = [&](Memory memory) {
        return target.memory.empty() || std::ranges::count(target.memory, memory) > 0;
    };
    if (!may_be(Memory::module_code)) {
        refuse(keys, {"exports"}, "exports are in \"module_code\"");
    }
    if (!may_be(Memory::import_table)) {
        refuse(keys, {"imports"}, "imports are in an \"import_table\"");
    }
    if (!may_be(Memory::module_code) && !may_be(Memory::import_table) &&
        !may_be(Memory::rewritten_code)) {
        refuse(keys, {"module"}, "that kind of memory is in no module");
    }
}

std::pair<Exemption, Value> RuleReader::exemption(const Value& value) {
    const auto keys =
        value.mapping({"app", "protection", "acts", "source", "target", "reason", "expires"},
                      {"app", "protection", "reason"});
    Exemption exemption;
    exemption.origin = value.where();
    exemption.protection = Protection(keys.at("protection").choice(protection_names));
    conditions_ = name_of(exemption.protection);
    for (const Value& app : keys.at("app").some(list_limit)) {
        exemption.apps.push_back(noted(app));
    }
    exemption.reason = noted(keys.at("reason"));
    if (keys.contains("acts")) {
        exemption.acts = choices(keys.at("acts"), acts_of(exemption.protection), conditions_);
    }
    if (keys.contains("source")) {
        read_source(keys.at("source"), exemption);
    }
    if (keys.contains("target")) {
        read_target(keys.at("target"), exemption);
    }
    if (keys.contains("expires")) {
        exemption.expiry = date_of(keys.at("expires")) + std::chrono::days(1);
    }

    const auto& [from, to] = std::tie(exemption.source, exemption.target);
    if (from.modules.empty() && from.processes.empty() && !from.parent && to.modules.empty() &&
        to.memory.empty() && !to.names_places()) {
        value.fail(fmt::format("this exception names no source and no target; narrow it, or set "
                               "`{}: allow` on the app",
                               name_of(exemption.protection)));
    }
    exemption.id = to_hex(sha256(conditions_)).substr(0, 12);
    return {std::move(exemption), keys.at("app")};
}

} // namespace vesper
