#include "daemon/output.hpp"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "base/files.hpp"

namespace vesper {
namespace {

std::string log_line(std::string_view level, std::string_view text) {
    return fmt::format("vesperd: {}: {}", level, text);
}

class LogSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
public:
    explicit LogSink(std::function<void(const std::string&)> take) : take_(std::move(take)) {}

private:
    void sink_it_(const spdlog::details::log_msg& message) override {
        const auto level = spdlog::level::to_string_view(message.level);
        take_(log_line({level.data(), level.size()},
                       {message.payload.data(), message.payload.size()}));
    }
    void flush_() override {}

    std::function<void(const std::string&)> take_;
};

// For the spools' threads, which must hold no lock of spdlog's when a worker is forked.
auto complaint_to(const std::shared_ptr<Spool>& log) {
    return [log = std::weak_ptr(log), source = Output::new_source()](std::string_view text) {
        if (const auto spool = log.lock()) {
            spool->push(source, log_line("error", text));
        }
    };
}

} // namespace

void send_log_to(std::function<void(const std::string&)> take) {
    spdlog::default_logger()->sinks() = {std::make_shared<LogSink>(std::move(take))};
}

Output::Output(int alerts, std::string counters)
    : log_(std::make_shared<Spool>(line_writer(STDERR_FILENO))),
      alerts_([write = line_writer(alerts),
               complain = complaint_to(log_)](const std::string& line) {
          const bool written = write(line);
          if (!written) {
              complain(fmt::format("cannot write this alert ({}): {}", std::strerror(errno), line));
          }
          return written;
      }),
      counters_(
          [path = std::move(counters), complain = complaint_to(log_)](const std::string& json) {
              try {
                  if (!path.empty()) {
                      replace_file(path, json);
                  }
              } catch (const Error& error) {
                  complain(error.what());
              }
              return true;
          }) {
    send_log_to([this, source = new_source()](const std::string& line) { log(source, line); });
}

Output::~Output() {
    send_log_to(line_writer(STDERR_FILENO));
}

int open_alert_file(const std::string& path) {
    const int file = path == "-" ? STDOUT_FILENO
                                 : open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC,
                                        S_IRUSR | S_IWUSR | S_IRGRP);
    if (file < 0) {
        throw Error("{}: cannot write alerts there: {}", path, std::strerror(errno));
    }
    return file;
}

} // namespace vesper
