// From how a host and its guests are set up to what is wrong, and how to fix it.
#pragma once

#include "xen/setup.hpp"

namespace vesper {

struct Check {
    enum class Result { ok, warning, failure };

    std::string subject; // "host", "vesperd", or a guest's name.
    std::string name;
    Result result = Result::ok;
    std::string found;
    std::string fix;
};

enum class Toolstack { xl, xenserver };

std::vector<Check> diagnose_host(const HostSetup& host, Toolstack toolstack);

struct GuestInfo {
    std::string name;
    std::string uuid;
    GuestSetup setup;
    enum class Journal { none, in_use, abandoned } journal = Journal::none;
};
// `monitors` are the programs now running that are known to monitor guests.
std::vector<Check> diagnose_guest(const GuestInfo& guest, const HostSetup& host,
                                  Toolstack toolstack, const std::vector<std::string>& monitors);

} // namespace vesper
