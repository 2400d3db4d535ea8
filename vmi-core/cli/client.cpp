#include "cli/client.hpp"

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "base/sockets.hpp"
#include "cli/terminal.hpp"

namespace vesper {
namespace {

constexpr int patience_seconds = 90; // vesperd gives a new policy a minute to reach every guest.
constexpr size_t shortest_id = 6;
constexpr size_t line_limit = 1 << 20;    // Several times our longest.
constexpr size_t damage_limit = 64 << 20; // Without the end of a line.
constexpr std::string_view record_start = R"({"@timestamp")";

// A power cut can leave any number of NULs, with whole lines after them.
struct Line {
    std::string text; // What comes after the last NUL. Empty if that is past the limit.
    bool damaged = false;
};

std::optional<Line> next_line(std::istream& stream, std::vector<char>& buffer) {
    Line line;
    bool too_long = false;
    for (size_t size = 0; size < damage_limit; size += buffer.size()) {
        stream.getline(buffer.data(), std::ssize(buffer));
        if (stream.gcount() == 0) {
            return std::nullopt;
        }
        std::string_view part(buffer.data(), stream.gcount() - (stream.good() ? 1 : 0));
        if (const size_t last = part.rfind('\0'); last != part.npos) {
            part.remove_prefix(last + 1);
            line = {"", true};
            too_long = false;
        }
        too_long = too_long || line.text.size() + part.size() > line_limit;
        line = too_long ? Line{"", true} : Line{line.text.append(part), line.damaged};
        if (stream.good() || stream.eof() || stream.bad()) {
            return line;
        }
        stream.clear(); // The buffer was full.
    }
    return std::nullopt;
}

void read_lines(std::istream& stream, const std::string& origin, const AlertTaker& take,
                std::string_view only) {
    size_t number = 0;
    bool ours = false;
    std::vector<size_t> unread;
    std::vector<char> buffer(line_limit / 16);
    while (auto next = next_line(stream, buffer)) {
        number++;
        auto& [line, damaged] = *next;
        line.erase(line.find_last_not_of(" \t\r") + 1);
        ours = ours || line.find(record_start.substr(1)) != line.npos;
        if (!line.empty() && line.find(only) != line.npos) {
            auto record = read_record(line);
            damaged = damaged || !record;
            // Half a line may have a whole one joined to it. No string can hold these quotes.
            if (const size_t start = record ? line.npos : line.rfind(record_start);
                start != line.npos && start > 0) {
                record = read_record(line.erase(0, start));
            }
            if (record) {
                take(*record, line.substr(line.find('{')));
            }
        }
        if (damaged) {
            unread.push_back(number);
        }
    }
    if (stream.bad()) {
        throw Error("{}: cannot read it: {}", origin, std::strerror(errno));
    }
    if (!stream.eof() || (!ours && !unread.empty())) {
        throw Error("{}: it is not a file of alerts, one to a line in UTF-8; if it is compressed, "
                    "pipe it in as /dev/stdin",
                    origin);
    }
    // A full disk or a crash can leave half a line.
    if (!unread.empty()) {
        fmt::print(stderr,
                   "vesper: {}:{}: not an alert; what is damaged in {} such lines was left out\n",
                   printable(origin), unread[0], unread.size());
    }
}

void read_alert_file(const std::string& path, const AlertTaker& take, std::string_view only) {
    std::ifstream file(path);
    if (!file) {
        throw Error("{}: cannot read it: {}", path, std::strerror(errno));
    }
    read_lines(file, path, take, only);
}

} // namespace

std::string ask(const CommonOptions& options, std::string_view request, std::string_view body) {
    const Handle socket =
        SocketAddress::of_path(options.socket).connect(SOCK_SEQPACKET, patience_seconds);
    if (!socket && (errno == ENOENT || errno == ECONNREFUSED)) {
        throw NotRunning("vesperd is not running, or not at {}; start it, or give --socket",
                         options.socket);
    }
    if (!socket) {
        throw Error("{}: cannot reach vesperd: {}; run this as root", options.socket,
                    std::strerror(errno));
    }
    const auto reply =
        send_message(socket.get(), request, body) ? receive_message(socket.get()) : std::nullopt;
    if (!reply) {
        throw Error("vesperd did not answer; see its log");
    }
    if (reply->head != "ok") {
        throw Refused("{}", reply->body);
    }
    return reply->body;
}

Json status_of_our_release(const CommonOptions& options) {
    Json status = Json::parse(ask(options, "status"));
    if (status["version"] != VESPER_VERSION) {
        throw Error("vesperd is {} and this is " VESPER_VERSION "; restart vesperd",
                    text_of(status["version"]));
    }
    return status;
}

std::string read_new_alerts(const CommonOptions& options, const std::string& bookmark,
                            const AlertTaker& take) {
    std::istringstream lines(ask(options, "alerts", bookmark));
    std::string next;
    std::getline(lines, next);
    read_lines(lines, "vesperd", take, {});
    return next;
}

std::string read_alerts(const HistoryOptions& options, const AlertTaker& take,
                        std::string_view only) {
    for (const std::string& path : options.files) {
        read_alert_file(path, take, only);
    }
    if (!options.files.empty()) {
        return {};
    }
    // What is in memory may not have reached the file yet, or there may be no file.
    std::vector<std::pair<Record, std::string>> recent;
    std::map<std::string, bool> filed;
    std::string bookmark;
    try {
        bookmark = read_new_alerts(options, {}, [&](const Record& record, const std::string& line) {
            recent.emplace_back(record, line);
            filed[record.id] = false;
        });
    } catch (const NotRunning& error) {
        throw NotRunning("{}, or name a file of alerts with --alerts", error.what());
    }
    bool past_bookmark = false;
    const auto take_filed = [&](const Record& record, const std::string& line) {
        if (!past_bookmark) {
            take(record, line);
        }
        if (filed.contains(record.id)) {
            filed[record.id] = true;
            past_bookmark = past_bookmark || record.id == recent.back().first.id;
        }
    };
    const std::string path = Json::parse(ask(options, "status")).at("alert_file");
    for (const std::string& file : {path + ".1", path}) {
        if (!path.empty() && std::filesystem::exists(file)) {
            read_alert_file(file, take_filed, only);
        }
    }
    for (const auto& [record, line] : recent) {
        if (!filed[record.id]) {
            take(record, line);
        }
    }
    return bookmark;
}

std::pair<Record, std::string> find_alert(const HistoryOptions& options, const std::string& id) {
    if (id.size() < shortest_id) {
        throw Error("{:?} is too short for an alert's id; give {} digits or more", id, shortest_id);
    }
    std::map<std::string, std::pair<Record, std::string>> found;
    const auto take = [&](const Record& record, const std::string& line) {
        if (record.id.starts_with(id)) {
            found[record.id] = {record, line};
        }
    };
    read_alerts(options, take, id);
    if (found.empty()) {
        throw Error("no alert has the id {:?}; `vesper alerts` lists them, and --alerts reads an "
                    "older file",
                    id);
    }
    if (found.size() > 1) {
        throw Error("{} alerts have ids that start with {:?}; give more of it", found.size(), id);
    }
    return found.begin()->second;
}

} // namespace vesper
