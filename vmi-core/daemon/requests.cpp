// What the supervisor does for `vesper`.
#include <spdlog/spdlog.h>

#include "base/error.hpp"
#include "daemon/supervisor.hpp"

namespace vesper {
namespace {

using namespace std::chrono_literals;

constexpr auto report_patience = 3s;
constexpr auto reload_patience = 60s;

} // namespace

void Supervisor::take_call(Desk::Call call) {
    const std::string& request = call.request.head;
    try {
        if (request == "metrics") {
            call.answer(to_metrics(status()));
        } else if (request == "policy") {
            call.answer(pack_policy(settings_.policy));
        } else if (request == "alerts") {
            call.answer(output_.alerts_since(call.request.body));
        } else if (request == "status") {
            for (auto& [domain, ward] : wards_) {
                ward.ask_for_report();
            }
            calls_.push_back(std::move(call));
        } else if (request == "hugepages" || request.starts_with("wss ")) {
            Ward* ward = ward_called(call.request.body);
            if (ward == nullptr) {
                throw Error("no guest called {:?} is protected; see `vesper status`",
                            call.request.body);
            }
            auto reply = ward->ask(request);
            questions_.emplace_back(std::move(call), std::move(reply));
        } else if (request == "apply") {
            apply(unpack_policy(call.request.body));
            calls_.push_back(std::move(call));
        } else {
            throw Error("vesperd " VESPER_VERSION " knows no request {:?}; restart it", request);
        }
    } catch (const Error& error) {
        call.refuse(error.what());
    }
}

// It either throws, or takes the policy for every guest. Any worker that starts from now on has it.
void Supervisor::apply(Policy policy) {
    if (stopping_) {
        throw Error("vesperd is stopping");
    }
    for (auto& [domain, ward] : wards_) {
        follow_name(domain, ward);
        if (settings_.only && !policy.covers(ward.name().name, ward.name().uuid)) {
            throw Error("guest {}: vesperd runs for it alone, and this policy does not cover it",
                        ward.name().name);
        }
    }
    settings_.policy = std::move(policy);
    settings_.generation++;
    policy_applied_ = std::chrono::system_clock::now();
    spdlog::info("a new policy is applied, with {} apps and {} exceptions",
                 settings_.policy.apps.size(), settings_.policy.exemptions.size());
    for (auto& [domain, ward] : wards_) {
        ward.follow_policy();
    }
    for (auto& [domain, when] : passed_over_) {
        when = {};
    }
    scan();
    announce_policy(CoverageEvent::Kind::policy_applied, "a policy was applied");
}

Ward* Supervisor::ward_called(const std::string& name) {
    for (auto& [domain, ward] : wards_) {
        if (ward.name().name == name || ward.name().uuid == name) {
            return &ward;
        }
    }
    return nullptr;
}

void Supervisor::finish_calls() {
    questions_.remove_if([](auto& question) {
        auto& [call, coming] = question;
        if (coming.wait_for(0s) != std::future_status::ready) {
            return false;
        }
        const Ward::Reply reply = coming.get();
        reply.refused ? call.refuse(reply.text) : call.answer(reply.text);
        return true;
    });
    calls_.remove_if([&](const Desk::Call& call) {
        const bool reloading = call.request.head == "apply";
        const bool waiting = std::ranges::any_of(wards_, [&](const auto& entry) {
            return reloading ? entry.second.is_behind() : entry.second.owes_report();
        });
        if (waiting &&
            Clock::now() - call.since < (reloading ? reload_patience : report_patience)) {
            return false;
        }
        call.answer(to_json(status()));
        return true;
    });
}

HostStatus Supervisor::status() const {
    HostStatus host = output_.status();
    host.policy = settings_.policy_path;
    host.policy_applied = policy_applied_;
    host.policy_digest = settings_.policy.digest;
    host.mode = settings_.policy.mode();
    host.covers_no_guest = covers_no_guest();
    for (const auto& [domain, guest] : guests_) {
        if (const auto ward = wards_.find(domain); ward != wards_.end()) {
            host.guests.push_back(ward->second.status());
        } else if (guest.has_run) {
            GuestStatus& other = host.guests.emplace_back(
                GuestStatus{.name = host_.name_of(domain), .uuid = guest.uuid});
            other.covered = !settings_.only && settings_.policy.covers(other.name, other.uuid);
            other.reason = other.covered    ? "it is being attached to"
                           : settings_.only ? "vesperd runs for another guest alone"
                                            : "the policy does not cover it";
        }
    }
    for (const auto& exemption : settings_.policy.exemptions) {
        const auto hits = hits_.find(exemption->id);
        host.exceptions[exemption->id] = {exemption->reason, hits != hits_.end() ? hits->second : 0,
                                          exemption->expiry};
    }
    return host;
}

} // namespace vesper
