#pragma once

#include "guest/denials.hpp"
#include "guest/enforcer.hpp"
#include "guest/module_map.hpp"
#include "guest/page_holds.hpp"
#include "memory/mirror.hpp"
#include "track/dirty_log.hpp"

namespace vesper {

// One protected address space. It marks the addresses of module code and import tables, guards the
// frames behind them against writes, and denies execution to every other executable page.
//
// process_marks.cpp decides which addresses are marked, process_pages.cpp what to do with the
// frames that appear, process.cpp answers the faults, and process_acts.cpp describes them. Each
// does without whatever the process's account refuses.
class Process final : private Mirror::Observer {
public:
    struct Services {
        System& system;
        PhysicalMemory& memory;
        Rights& rights;
        Mirror& mirror;
        Modules& modules;
        Enforcer& enforcer;
    };

    Process(const Services& services, ProcessInfo info, const App& app,
            std::shared_ptr<Account> account, Charge place);
    // Whether the loader may have yet to fill a module's import tables when we meet it.
    enum class Loader { at_work, done };

    // Each begins protection.
    void start(Loader loader);
    void start_as_fork_of(const Process& parent);
    // Follows its root tables to where they are now.
    void watch_roots();
    // Puts it under new rules. Returns false, with nothing changed, if that takes a new start.
    bool follow(const App& app);
    // Whatever a verdict has let run is judged again when it next runs.
    void forget_verdicts();

    const ProcessInfo& info() const { return info_; }
    const App& app() const { return *app_; }
    const std::vector<Gfn>& roots() const { return roots_; }
    // Whether a marked page may be writable, and so could be handed to a device.
    bool exposed() const { return exposed_; }
    // Whether it has ever passed a limit.
    bool degraded() const { return account_->degraded(); }

    // Null ends it.
    void keep_dirty_log(std::unique_ptr<DirtyLog> log);
    const DirtyLog* dirty_log() const { return dirty_log_.get(); }

    void may_execute(Range range) { space_.cover(range); }
    void making_executable(Range range);
    void mapping_code(const Region& region);
    void reprotecting(Range range, bool writable);

    // The act, if there is one, of writing to the marked pages of a range.
    std::optional<Act> write_to_marks(const Event& event, Range range);
    // Makes the event's process the source of an act on this one.
    void name_source(Act& act, const Event& event) const;

    // Returns false if the fault is not on a page that this process is denied.
    bool on_execute(Event& event);
    bool denies_execution(Gfn frame) const { return denied_.holds().page_with(frame).has_value(); }
    // Lets go of a frame that is denied ahead, unless it is mapped as code. Returns whether it did.
    bool release_if_idle(Gfn frame);
    // The verdict on a write to a frame, as Processes::on_write gives it.
    Action on_write(Event& event);
    void after_write(Gfn frame);

    // For the self-check.
    const Mirror::Space& space() const { return space_; }
    const ModuleMap& marks() const { return marks_; }
    const PageHolds& denied() const { return denied_.holds(); }
    const PageHolds& copies() const { return copies_; }
    // Whether an exception has let this frame run at this page.
    bool is_excepted(Va page, Gfn frame) const;

    // Whether the module is still loaded. This may find that it is not.
    bool has_loaded(const Module& module);
    void on_withdraw(const Module& module, Interval<uint64_t> pages);
    void on_file_write(const Module& module, uint64_t page, const Event& event);

private:
    // What a marked page must hold, once the process has a copy of its own.
    struct Content {
        Charge charge;
        std::shared_ptr<const Page> bytes;
        bool unsaved = false; // There was no room for the bytes, so any will do.
        bool refused = false; // What is there now must not run.
    };

    // process_marks.cpp
    std::optional<Region> region_at(Va address) const;
    // Nothing, if they are too many or the process has had its share of the event.
    std::optional<std::vector<Region>> regions_in(Range range) const;
    std::vector<Span> counted(std::vector<Span> spans) const;
    void count_marks();
    void drop_stale_marks(const Region& upcoming);
    void mark_module(const Region& region, Loader loader);
    void seal_if_read_only(const std::shared_ptr<LoadedModule>& loaded);
    bool has_room_for(Range span);
    void add_span(const Span& span);
    void publish(const Span& span);
    void unmark(Range range);
    bool check_loaded(const std::shared_ptr<LoadedModule>& loaded);
    std::optional<Span> live_span(Va page, const std::optional<Region>& region);

    // process_pages.cpp
    void mapped(const Mirror::Leaf& leaf) override;
    void unmapped(Range range) override {
        denied_.drop(range);
        forget_exceptions(range);
    }
    bool admit(Va page, Gfn frame, bool executable);
    void admit_overlay(const Span& span, const Region& region, Va page);
    void guard_around(const Span& span, const Region& region, Va page);
    bool admit_file_page(const Span& span, const Region& region, Va page, Gfn frame);
    bool admit_copy(const Span& span, Va page, Gfn frame, bool in_place);
    Action judge_changes(const Act& whole, const Span& span, const Page& actual,
                         const Page& expected);
    bool can_tell_agent_of(Va page) const;
    bool is_unguarded_code(const Region& region, Va page, Gfn frame);
    Content* content_at(Va page);
    void save(Content& content, const Page& bytes);
    const Page* original_of(const Span& span, Va page) const;

    // process_acts.cpp
    static constexpr size_t code_shown = 32;
    std::string bytes_at(Gfn root, Va address, size_t count) const;
    std::string code_at(Gfn root, Va address) const;
    Place place_of(Va address) const;
    Act act_on(const Span& span, Va address, Act::Kind kind) const;
    void name_store(Act& act, const Event& event) const;
    std::vector<std::string> loaded_modules() const;

    // process.cpp
    void forget_exceptions(Range range);
    bool is_loading(const Event& event, const Span& span, Va address) const;
    Memory kind_of(const Event& event, Va address, const std::optional<Region>& region) const;
    bool fetch_header(Event& event, const Region& region);
    bool fetch_names(Event& event, const Act& act, const Span& span);
    bool page_in(Event& event, const File& file, uint64_t offset);
    bool guards_hooks() const { return app_->action(Protection::hooks) != Action::allow; }

    Services guest_;
    ProcessInfo info_;
    const App* app_;
    std::shared_ptr<Account> account_;
    Charge place_; // Among the guest's protected processes.
    Charge span_charge_{account_, Resource::spans};
    Charge mark_charge_{account_, Resource::marks};
    std::vector<Gfn> roots_;
    ModuleMap marks_;
    std::map<Va, Content> contents_;
    // Against writes. Kept while the page is unmapped, until the frame is reused.
    PageHolds copies_;
    Denials denied_{space_, Charge(account_, Resource::denied)};
    std::map<Va, Gfn> excepted_;
    Charge excepted_charge_{account_, Resource::denied};
    bool exposed_ = false;
    bool let_run_ = false; // A verdict has let some page run.
    unsigned retries_ = 0;
    std::unique_ptr<DirtyLog> dirty_log_;
    Mirror::Space space_;
};

} // namespace vesper
