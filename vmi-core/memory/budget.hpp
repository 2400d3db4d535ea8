// How much a guest can make us keep, and do in one event. docs/limits.md has the figures.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "xen/machine.hpp"

namespace vesper {

enum class Resource {
    processes,
    tables,
    denied,
    marks,
    spans,
    modules,
    guards,
    copies,
    saved,
    code_ranges,
    grantors,
};
constexpr size_t resource_count = 11;

struct Limit {
    uint64_t process;
    uint64_t guest;
    const char* unit;
    const char* loss; // What goes without, past it.
    LimitName name;
};

struct Limits {
    std::array<Limit, resource_count> kept = {{
        {1, 4096, "protected processes", "it and its forks are protected only from injection",
         "processes"},
        {32768, 131072, "page tables", "memory under further tables is not watched", "page_tables"},
        {262144, 524288, "executable pages outside modules", "further pages may run unchecked",
         "executable_pages"},
        {2048, 32768, "blocks of 2 MiB with modules in them", "further modules are not guarded",
         "module_blocks"},
        {8192, 131072, "runs of module code or imports", "further modules are not guarded",
         "module_runs"},
        {2048, 8192, "modules", "further modules are not guarded", "modules"},
        {262144, 524288, "guarded pages of modules", "further pages are not guarded",
         "guarded_pages"},
        {16384, 262144, "private copies of module pages", "further copies are not guarded",
         "private_copies"},
        {16384, 131072, "saved pages", "further copies are not compared after swap", "saved_pages"},
        {32768, 131072, "ranges made executable", "who made its memory executable is forgotten",
         "code_ranges"},
        {256, 8192, "calls that make memory executable",
         "who made its memory executable is forgotten", "granting_calls"},
    }};
    // In one event, in the steps of PhysicalMemory::effort.
    Limit work = {24 << 20, 32 << 20, "steps of work in one event", "the rest went unchecked",
                  "process_work"};
    // What a process may still do once others have used up the event: enough for any share of an
    // event that is not its own.
    uint64_t spare_work = 2048;
    // Of one frame, as a table.
    uint64_t table_uses = 4096;
    // In one guest, of tables that are watched only for a dirty log. Past it, that log ends.
    uint64_t tracked_tables = 16384;

    Limit& operator[](Resource resource) { return kept.at(size_t(resource)); }
    const Limit& operator[](Resource resource) const { return kept.at(size_t(resource)); }
};

class Quota;

// One guest's totals.
class Budget {
public:
    explicit Budget(PhysicalMemory& memory, const Limits& limits = {})
        : memory_(memory), limits_(limits) {}
    Budget(const Budget&) = delete;
    Budget& operator=(const Budget&) = delete;

    const Limits& limits() const { return limits_; }
    uint64_t used(Resource resource) const { return used_.at(size_t(resource)); }
    // Call between events.
    void restart_work();

private:
    friend Quota;
    using Amounts = std::array<uint64_t, resource_count>;

    PhysicalMemory& memory_;
    Limits limits_;
    Amounts used_{};
    std::map<std::string, Amounts> apps_;

    uint64_t event_ = 0;
    std::optional<uint64_t> event_began_;
    Quota* working_ = nullptr; // Whose is the effort since `turn_began_`.
    uint64_t turn_began_ = 0;
};

// Some of one resource, which goes back when this is destroyed. It may outlive the process.
// With no quota, it counts nothing and refuses nothing.
class Reservation {
public:
    Reservation() = default;
    Reservation(std::shared_ptr<Quota> quota, Resource resource)
        : quota_(std::move(quota)), resource_(resource) {}
    Reservation(Reservation&& other) noexcept { swap(other); }
    Reservation& operator=(Reservation&& other) noexcept;
    ~Reservation() { set(0); }

    explicit operator bool() const { return amount_ != 0; }
    // Returns false, and tells the quota's owner, if that would pass a limit.
    [[nodiscard]] bool grow(uint64_t amount);
    // Corrects the amount to what is really kept.
    void set(uint64_t amount);

private:
    void swap(Reservation& other) noexcept;

    std::shared_ptr<Quota> quota_;
    Resource resource_{};
    uint32_t amount_ = 0;
};

// One process's part of a budget. Nothing that it holds is ever taken away for another's sake, and
// the last quarter of each of the guest's limits is kept for apps that hold little.
class Quota : public std::enable_shared_from_this<Quota> {
public:
    Quota(std::shared_ptr<Budget> budget, const std::string& app)
        : budget_(std::move(budget)), app_(budget_->apps_[app]) {}
    ~Quota();
    Quota(const Quota&) = delete;
    Quota& operator=(const Quota&) = delete;

    // Told once of each limit that is passed, in words that follow the process's name.
    std::function<void(const std::string&)> on_limit;
    bool degraded() const { return !passed_.empty(); }
    // Reports are told apart by the address of `kind`.
    void degrade(const char* kind, const std::string& words);
    void pass(LimitName name, uint64_t limit, const char* unit, const char* scope,
              const char* loss);
    void pass(const PastLimit& limit);

    const Limits& limits() const { return budget_->limits_; }
    bool has_room(Resource resource, uint64_t amount) const;
    // One of a resource, or nothing if that would pass a limit.
    Reservation take(Resource resource);

    // Call before each piece of work that a guest can multiply, with its cost apart from reading
    // guest memory. Returns false if this process has had its share of the event.
    [[nodiscard]] bool may_work(uint64_t steps = 1);
    // For work that is done in any case.
    void spend(uint64_t steps);
    // Whether there is time for work that could as well be left.
    bool has_slack();

private:
    friend Reservation;
    bool claim(Resource resource, uint64_t amount);
    void count(Resource resource, uint64_t change);

    std::shared_ptr<Budget> budget_;
    Budget::Amounts& app_;
    Budget::Amounts used_{};
    std::vector<const char*> passed_;
    uint64_t event_ = 0;
    uint64_t work_ = 0; // In that event.
};

} // namespace vesper
