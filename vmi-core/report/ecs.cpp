#include <fmt/chrono.h>
#include <nlohmann/json.hpp>

#include "report/alerts.hpp"

namespace vesper {
namespace {

using Json = nlohmann::ordered_json;

struct Technique {
    const char* id;
    const char* name;
};

constexpr std::array<Technique, 3> techniques = {{{"T1203", "Exploitation for Client Execution"},
                                                  {"T1055", "Process Injection"},
                                                  {"T1056.004", "Credential API Hooking"}}};
constexpr std::array outcomes = {"allowed", "audited", "blocked", "killed"};

struct Wording {
    const char* name;
    const char* phrase;
};

constexpr std::array<Wording, 9> acts = {{{"execute", "execution of"},
                                          {"write", "a write to"},
                                          {"write_file", "a write to the file behind"},
                                          {"replace_page", "a change to"},
                                          {"write_remote", "a write to"},
                                          {"set_registers", "a change to"},
                                          {"start_thread", "a thread started in"},
                                          {"queue_apc", "an APC queued in"},
                                          {"map_section", "a section mapped into"}}};
constexpr std::array<Wording, 9> memories = {{{"module_code", "module code"},
                                              {"import_table", "an import table"},
                                              {"private_memory", "private memory"},
                                              {"stack", "a stack"},
                                              {"shared_memory", "shared memory"},
                                              {"file", "a file's data"},
                                              {"rewritten_code", "rewritten module code"},
                                              {"registers", "a thread's registers"},
                                              {"any", "its memory"}}};

std::string hex(uint64_t number) {
    return fmt::format("{:#x}", number);
}

Json describe(const ProcessInfo& process) {
    const std::string& path = process.executable;
    return {{"pid", process.pid},
            {"name", path.substr(path.find_last_of(path.starts_with('/') ? "/" : "\\") + 1)},
            {"executable", path}};
}

std::string message_of(const Alert& alert) {
    const Act& act = alert.act;
    const bool killed = alert.verdict.action == Action::kill;
    std::string text =
        fmt::format("{} {} (pid {}){} {} {}", outcomes.at(size_t(alert.verdict.action)),
                    alert.process.executable, alert.process.pid, killed ? " for" : ":",
                    acts.at(size_t(act.kind)).phrase, memories.at(size_t(act.memory)).phrase);
    if (!act.module.empty()) {
        text += fmt::format(" at {}+{:#x}", act.module, act.module_offset);
        text += act.symbol.empty() ? "" : fmt::format(" ({})", act.symbol);
    } else if (act.address) {
        text += " at " + hex(act.address.value);
    }
    if (act.source && act.source->space != alert.process.space) {
        text += fmt::format(" by {} (pid {})", act.source->executable, act.source->pid);
    }
    return text;
}

Json record(const GuestName& guest, const std::string& message, WallTime time) {
    const auto millis = std::chrono::floor<std::chrono::milliseconds>(time.time_since_epoch());
    const std::tm utc = fmt::gmtime(std::chrono::system_clock::to_time_t(time));
    return {{"@timestamp", fmt::format("{:%FT%T}.{:03}Z", utc, millis.count() % 1000)},
            {"message", message},
            {"ecs", {{"version", "8.11.0"}}},
            {"event", {{"kind", "alert"}, {"module", "vesper"}}},
            {"host", {{"name", guest.name}, {"id", guest.uuid}}}};
}

// A guest can make a path of any length, and must not get an alert dropped for its size.
void clip(Json& json) {           // NOLINT(misc-no-recursion): as deep as our own records.
    constexpr size_t kept = 4096; // At each end.
    if (json.is_structured()) {
        for (Json& part : json) {
            clip(part);
        }
    } else if (auto* text = json.get_ptr<std::string*>();
               text != nullptr && text->size() > 2 * kept) {
        text->replace(kept, text->size() - 2 * kept, "[...]");
    }
}

std::string line_of(Json json) {
    clip(json);
    return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

} // namespace

std::string to_ecs(const GuestName& guest, const Alert& alert, WallTime time) {
    const Act& act = alert.act;
    const Technique& technique = techniques.at(size_t(alert.verdict.protection));
    Json json = record(guest, message_of(alert), time);
    json["event"]["category"] = Json::array({"intrusion_detection"});
    json["event"]["type"] =
        Json::array({alert.verdict.action == Action::audit ? "allowed" : "denied"});
    json["event"]["action"] = outcomes.at(size_t(alert.verdict.action));
    json["rule"] = {{"category", name_of(alert.verdict.protection)}, {"name", alert.app}};
    json["process"] = describe(alert.process);
    json["threat"] = {
        {"framework", "MITRE ATT&CK"},
        {"technique",
         {{"id", Json::array({technique.id})}, {"name", Json::array({technique.name})}}}};

    Json& details = json["vesper"];
    details["act"] = acts.at(size_t(act.kind)).name;
    details["target"]["memory"] = memories.at(size_t(act.memory)).name;
    if (act.address) {
        details["target"]["address"] = hex(act.address.value);
    }
    if (!act.module.empty()) {
        details["target"]["module"] = act.module;
        details["target"]["offset"] = hex(act.module_offset);
    }
    if (!act.symbol.empty()) {
        details["target"]["symbol"] = act.symbol;
    }
    if (act.source) {
        details["source"] = describe(*act.source);
    }
    if (act.instruction) {
        details["source"]["instruction"] = hex(act.instruction.value);
    }
    return line_of(std::move(json));
}

std::string gap_to_ecs(const GuestName& guest, std::string_view cause, WallTime time) {
    Json json = record(guest, fmt::format("protection may have a gap: {}", cause), time);
    json["event"]["action"] = "degraded";
    json["event"]["reason"] = cause;
    return line_of(std::move(json));
}

std::string resumption_to_ecs(const GuestName& guest, std::string_view cause,
                              std::chrono::nanoseconds length, WallTime time) {
    const double seconds = std::chrono::duration<double>(length).count();
    Json json = record(
        guest, fmt::format("protection resumed after a gap of {:.3f} s: {}", seconds, cause), time);
    json["event"]["action"] = "resumed";
    json["event"]["reason"] = cause;
    json["event"]["duration"] = length.count();
    return line_of(std::move(json));
}

std::string loss_to_ecs(const GuestName& guest, Loss loss, uint64_t count, WallTime time) {
    const bool folded = loss == Loss::folded;
    Json json = record(guest,
                       folded ? fmt::format("a flood: {} more alerts were only counted", count)
                              : fmt::format("{} alerts so far could not be written", count),
                       time);
    json["event"]["action"] = folded ? "folded" : "dropped";
    json["vesper"]["count"] = count;
    return line_of(std::move(json));
}

} // namespace vesper
