#pragma once

#include "report/spool.hpp"

namespace vesper {

// Where spdlog's lines go from now on.
void send_log_to(std::function<void(const std::string&)> take);

// All that vesperd writes: its log, alerts and counters. None of it is ever waited for.
class Output {
public:
    // `alerts` is an open file. `counters` is a path, or empty.
    Output(int alerts, std::string counters);
    ~Output();
    Output(const Output&) = delete;
    Output& operator=(const Output&) = delete;

    using Source = std::shared_ptr<Spool::Source>;
    static Source new_source() { return std::make_shared<Spool::Source>(); }

    void log(const Source& source, std::string line) { log_->push(source, std::move(line)); }
    void alert(const Source& source, std::string line) { alerts_.push(source, std::move(line)); }
    void save_counters(std::string json) { counters_.push(counters_source_, std::move(json)); }

private:
    std::shared_ptr<Spool> log_;
    Source counters_source_ = new_source();
    Spool alerts_;
    Spool counters_;
};

// "-" is standard output.
int open_alert_file(const std::string& path);

} // namespace vesper
