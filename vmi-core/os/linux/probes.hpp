#pragma once

#include "os/guest_os.hpp"
#include "os/linux/names.hpp"

namespace vesper::lnx {

// The kernel functions that we hook. Each hook is at a function's first instruction, and comes
// after the kernel has resolved and pinned its arguments, so no thread can change them under us.
class Probes {
public:
    Probes(const Kernel& kernel, const Names& names, Breakpoints& breakpoints, OsEvents& events);

    void watch_pinning(bool watch);
    void stop() { breakpoints_.disable_all(); }

private:
    using Handler = void (Probes::*)(Event&);
    void add(uint64_t symbol, Handler handler, std::optional<vesper_hook_filter> filter = {});

    void watch_writes(bool watch);

    void on_script(Event& event);
    void on_begin_exec(Event& event);
    void on_exec(Event& event);
    void on_fork(Event& event);
    void on_exit(Event& event);
    void on_mmap(Event& event);
    void on_mprotect(Event& event);
    void on_mremap(Event& event);
    void on_resize(Event& event);
    void on_stack_protect(Event& event);
    void on_special_mapping(Event& event);
    void on_personality(Event& event);
    void on_setattr(Event& event);
    void on_file_write(Event& event);
    void on_write_request(Event& event);
    void note_write(Va file);
    void on_remote_copy(Event& event);
    void on_remote_pin(Event& event);
    void on_own_pin(Event& event);
    void on_ptrace(Event& event);

    SpaceId caller(const Event& event) const;
    // Makes the hooked function return at once, unless the action lets it run.
    enum class Result { zero, not_permitted };
    void enforce(Event& event, Action action, SpaceId target, Result result) const;

    const Kernel& kernel_;
    const Names& names_;
    Breakpoints& breakpoints_;
    OsEvents& events_;
    // Of execs that are under way, by their linux_binprm and the path that they were given.
    std::map<std::pair<Va, std::string>, FileNames> scripts_;
    uint64_t watch_writes_until_ = 0; // In jiffies.
};

} // namespace vesper::lnx
