// vesper recover
#include <csignal>

#include <spdlog/spdlog.h>

#include "cli/commands.hpp"
#include "guest/recovery.hpp"

namespace vesper {
namespace {

void recover_one(const Host& host, const DomainInfo& guest, const std::string& state) {
    Domain domain(host, guest);
    try {
        JournalFile file(state, guest.uuid, guest.id);
        if (file.journal().clean()) {
            domain.require_no_monitor();
            fmt::print("guest {}: there is nothing to recover\n", domain.name());
            return;
        }
        domain.keep_journal(file.journal());
        GuestMemory memory(domain);
        recover(domain, memory);
        fmt::print("guest {}: recovered; it is unprotected until vesperd starts\n", domain.name());
    } catch (const JournalFile::InUse&) {
        throw Error("guest {}: a vesperd-worker still has it; stop vesperd, or kill that worker if "
                    "it is stuck",
                    domain.name());
    }
}

} // namespace

void recover_guests(const RecoverOptions& options) {
    spdlog::set_pattern("vesper: %l: %v");
    const Host host;
    // To stop half way would leave the guest frozen.
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGPIPE}) {
        std::signal(number, SIG_IGN);
    }
    sweep_journals(host, options.state);
    if (!options.guest.empty()) {
        recover_one(host, host.find(options.guest), options.state);
        return;
    }
    std::string failures;
    for (const DomainInfo& guest : host.guests()) {
        try {
            if (!guest.dying && JournalFile::abandoned(options.state, guest.uuid, guest.id)) {
                recover_one(host, guest, options.state);
            }
        } catch (const Error& error) {
            failures += fmt::format(" {}.", error.what());
        }
    }
    if (!failures.empty()) {
        throw Error("some guests were not recovered:{}", failures);
    }
}

} // namespace vesper
