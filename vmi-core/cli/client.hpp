// Asking vesperd, and finding the alerts that it has raised.
#pragma once

#include <functional>

#include "base/error.hpp"
#include "cli/commands.hpp"
#include "cli/terminal.hpp"
#include "report/record.hpp"

namespace vesper {

struct NotRunning : Error {
    using Error::Error;
};
// It has answered, and has changed nothing.
struct Refused : Error {
    using Error::Error;
};

std::string ask(const CommonOptions& options, std::string_view request, std::string_view body = {});

// Throws unless vesperd is of this release. Each reads policies for itself, and has its own shipped
// ones.
Json status_of_our_release(const CommonOptions& options);
constexpr std::string_view covers_no_guest_advice =
    "The policy protects none of this host's guests. Check its `guests` and `apps`.";

using AlertTaker = std::function<void(const Record&, const std::string& line)>;

// The alerts that vesperd keeps in memory, from a bookmark on. Returns the next bookmark.
std::string read_new_alerts(const CommonOptions& options, const std::string& bookmark,
                            const AlertTaker& take);

// Every recorded alert, oldest first, and the bookmark after them. If `only` is not empty, lines
// that do not hold it may be passed over.
std::string read_alerts(const HistoryOptions& options, const AlertTaker& take,
                        std::string_view only = {});

// `id` may be only the start of one.
std::pair<Record, std::string> find_alert(const HistoryOptions& options, const std::string& id);

} // namespace vesper
