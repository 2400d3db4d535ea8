// What the appliance tells people: alerts as ECS JSON lines, and counters.
#pragma once

#include <chrono>
#include <map>
#include <tuple>

#include "facts/facts.hpp"

namespace vesper {

struct GuestName {
    std::string name;
    std::string uuid;
};

struct Alert {
    Verdict verdict;
    std::string app;
    ProcessInfo process;
    Act act;
};

using WallTime = std::chrono::system_clock::time_point;

// One line, with no newline. Guest strings may hold any bytes.
std::string to_ecs(const GuestName& guest, const Alert& alert, WallTime time);
std::string gap_to_ecs(const GuestName& guest, std::string_view cause, WallTime time);

// Appends alerts to a file.
class AlertLog {
public:
    // "-" is standard output.
    explicit AlertLog(const std::string& path);
    ~AlertLog();
    AlertLog(const AlertLog&) = delete;
    AlertLog& operator=(const AlertLog&) = delete;

    // A loop that writes byte after byte is one attack. So an alert is only counted if, within ten
    // seconds, its process has had the same verdict on the same page from the same source.
    void raise(const GuestName& guest, const Alert& alert);
    // Something may have gone unchecked.
    void raise_gap(const GuestName& guest, std::string_view cause);

    uint64_t written() const { return written_; }
    uint64_t folded() const { return folded_; }

private:
    using Key = std::tuple<uint32_t, Protection, Act::Kind, Action, Va, uint32_t, std::string>;
    bool repeats(const Key& key);
    void write(const std::string& line);

    std::string path_;
    int file_;
    std::map<Key, std::chrono::steady_clock::time_point> recent_;
    uint64_t written_ = 0;
    uint64_t folded_ = 0;
};

} // namespace vesper
