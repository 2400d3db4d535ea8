#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <unistd.h>

#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "report/alerts.hpp"

namespace vesper {
namespace {

constexpr auto fold_window = std::chrono::seconds(10);
constexpr size_t remembered_limit = 4096;

} // namespace

AlertLog::AlertLog(const std::string& path)
    : path_(path), file_(path == "-" ? dup(STDOUT_FILENO)
                                     : open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC,
                                            S_IRUSR | S_IWUSR | S_IRGRP)) {
    if (file_ < 0) {
        throw Error("{}: cannot write alerts there: {}", path, std::strerror(errno));
    }
}

AlertLog::~AlertLog() {
    close(file_);
}

void AlertLog::raise(const GuestName& guest, const Alert& alert) {
    const Act& act = alert.act;
    const uint32_t source = act.source ? act.source->pid : alert.process.pid;
    if (!repeats({alert.process.pid, alert.verdict.protection, act.address ? Act::Kind{} : act.kind,
                  alert.verdict.action, page_of(act.address), source, alert.process.executable})) {
        write(to_ecs(guest, alert, std::chrono::system_clock::now()));
    }
}

void AlertLog::raise_gap(const GuestName& guest, std::string_view cause) {
    if (!repeats({0, {}, {}, Action::allow, {}, 0, std::string(cause)})) {
        write(gap_to_ecs(guest, cause, std::chrono::system_clock::now()));
    }
}

bool AlertLog::repeats(const Key& key) {
    const auto now = std::chrono::steady_clock::now();
    if (recent_.size() == remembered_limit) {
        recent_.clear();
    }
    const auto [seen, added] = recent_.try_emplace(key, now);
    if (!added && now - seen->second < fold_window) {
        folded_++;
        return true;
    }
    seen->second = now;
    return false;
}

// A full disk must not end protection. The log gets what the file would not take.
void AlertLog::write(const std::string& line) {
    const std::string text = line + '\n';
    if (::write(file_, text.data(), text.size()) == ssize_t(text.size())) {
        written_++;
    } else {
        spdlog::error("{}: cannot write this alert: {}", path_, line);
    }
}

} // namespace vesper
