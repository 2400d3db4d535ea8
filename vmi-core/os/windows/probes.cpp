#include "os/windows/probes.hpp"

#include "base/error.hpp"
#include "os/windows/loader.hpp"
#include "trap/faults.hpp"

namespace vesper::nt {
namespace {

constexpr uint64_t success = 0;
constexpr uint64_t access_denied = 0xc0000022;
constexpr uint64_t killed_status = 0xc0000409; // What Windows' own mitigations end a process with.
constexpr uint64_t current_process = ~uint64_t{0};
constexpr uint8_t user_mode = 1;
constexpr uint64_t writable_protections = 0xcc; // READWRITE and WRITECOPY, with or without EXECUTE.
constexpr size_t apc_caller_limit = 1024;
constexpr size_t apc_callers_checked = 8;      // In one event.
constexpr uint32_t system_call_count = 0x2000; // Windows ignores the higher bits of a number.
// Of processes that have not run yet: one creator's, and all.
constexpr ptrdiff_t children_limit = 1024;
constexpr size_t creators_limit = 16384;
constexpr size_t pending_kill_limit = 65536;
constexpr size_t ended_limit = 256;

} // namespace

Probes::Probes(const Kernel& kernel, const Paths& paths, Breakpoints& breakpoints, OsEvents& events)
    : kernel_(kernel), paths_(paths), breakpoints_(breakpoints), events_(events),
      calls_(kernel, breakpoints.journal(), kernel.symbol(kernel.layout.move_root)) {
    const Layout& at = kernel.layout;
    add(at.insert_process, &Probes::on_insert_process);
    add(at.thread_startup, &Probes::on_thread_startup, false);
    add(at.clean_address_space, &Probes::on_clean_address_space);
    add(at.swap_out, &Probes::on_swap_out);
    add(at.swap_in, &Probes::on_swap_in);
    add(at.move_root, &Probes::on_move_root);
    add(at.protect_memory, &Probes::on_protect);
    add(at.copy_memory, &Probes::on_copy);
    add(at.allocate_thread, &Probes::on_allocate_thread);
    add(at.set_context, &Probes::on_set_context);
    add(at.set_wow64_context, &Probes::on_set_context);
    add(at.queue_apc, &Probes::on_queue_apc);
    add(at.insert_apc, &Probes::on_insert_apc, false);
    for (const uint64_t symbol : at.map_calls) {
        add(symbol, &Probes::on_map_call);
    }
    add(at.map_image, &Probes::on_map_image);
    add(at.map_data, &Probes::on_map_data);
    add(at.lock_pages, &Probes::on_lock_pages, false);
    add(at.access_fault, &Probes::on_access_fault, false);
}

void Probes::add(uint64_t symbol, Handler handler, bool enabled) {
    const Va address = kernel_.symbol(symbol);
    hooked_[symbol] = kernel_.memory.find(address).value_or(Gpa{});
    verify();
    breakpoints_.add(
        address, hooked_[symbol], [this, handler](Event& event) { (this->*handler)(event); },
        std::nullopt);
    enable(symbol, enabled);
}

// Most of these functions are pageable, unless the kernel is on large pages, as it is given 2 GiB.
void Probes::verify() const {
    for (const auto& [symbol, physical] : hooked_) {
        if (kernel_.memory.find(kernel_.symbol(symbol)) != physical) {
            throw Error("Windows pages out kernel code that Vesper hooks; set "
                        "DisablePagingExecutive to 1 under "
                        R"(HKLM\SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management)"
                        " in the guest, and restart it");
        }
    }
}

void Probes::enable(uint64_t symbol, bool enabled) {
    breakpoints_.enable(kernel_.symbol(symbol), enabled && !stopped_);
}

void Probes::watch_pinning(bool watch) {
    enable(kernel_.layout.lock_pages, watch);
}

bool Probes::stop() {
    stopped_ = true;
    for (const auto& [symbol, physical] : hooked_) {
        if (symbol != kernel_.layout.move_root || calls_.idle()) {
            enable(symbol, false);
        }
    }
    return calls_.idle();
}

bool Probes::is_setting_up(const Event& event, SpaceId child) const {
    const auto creator = creators_.find(child);
    return creator != creators_.end() &&
           creator->second == owner_of(kernel_, current_thread(kernel_, event));
}

// These two write into every process, as part of Windows. Anyone can start a program with the same
// path, so the path alone is not enough.
bool Probes::is_part_of_windows(SpaceId source) const {
    const Layout& at = kernel_.layout;
    try {
        return source == kernel_.read<SpaceId>(kernel_.symbol(at.lsa_process)) ||
               (kernel_.bits(process_of(source), at.process_protected) != 0 &&
                is_system_file(describe(kernel_, paths_, source).executable,
                               R"(SYSTEM32\CSRSS.EXE)"));
    } catch (const GuestFault&) {
        return false; // Its call is then judged like any other.
    }
}

bool Probes::is_suspect(const Event& event, SpaceId target) const {
    const Layout& at = kernel_.layout;
    const Va thread = current_thread(kernel_, event);
    return kernel_.read<uint8_t>(thread + at.thread_mode) == user_mode &&
           kernel_.bits(process_of(target), at.process_inserted) != 0 &&
           !is_setting_up(event, target) && !is_part_of_windows(owner_of(kernel_, thread));
}

void Probes::check_injection(Event& event, SpaceId target, Operation::Kind kind, uint64_t failure) {
    if (is_suspect(event, target)) {
        enforce(event, events_.injecting(event, target, kind), target, failure);
    }
}

void Probes::enforce(Event& event, Action action, SpaceId target, uint64_t failure) {
    if (action == Action::kill && target != owner_of(kernel_, current_thread(kernel_, event))) {
        calls_.call_then_return(event, kernel_.symbol(kernel_.layout.terminate_other), target.value,
                                killed_status, failure);
    } else if (action >= Action::block) {
        calls_.return_from(event, failure);
        if (action == Action::kill) {
            kill(&event, target);
        }
    }
}

// The vCPU may be anywhere, holding any lock. So we see to it that the process's next step in user
// mode is a page fault, and end it from there.
void Probes::kill(Event* event, SpaceId space) {
    if (pending_kills_.size() == pending_kill_limit) {
        throw PastLimit("pending_kills", pending_kill_limit, "processes waiting to be ended");
    }
    pending_kills_.insert(space);
    enable(kernel_.layout.access_fault, true);
    const Va thread = event != nullptr ? current_thread(kernel_, *event) : Va{};
    if (!thread || owner_of(kernel_, thread) != space) {
        return;
    }
    if (event->user_mode) {
        event->reply.drop_write = false;
        event->reply.exception = missing_page(event->registers.rip);
    } else {
        kernel_.memory.word(user_frame(kernel_, thread) + kernel_.layout.trap_rip) = 0;
    }
}

// MmAccessFault(code, address, mode, frame). A fault from user mode holds no locks.
void Probes::on_access_fault(Event& event) {
    if (uint8_t(calls_.argument(event, 2)) != user_mode || pending_kills_.empty()) {
        return;
    }
    Registers& cpu = event.registers;
    if (pending_kills_.erase(owner_of(kernel_, current_thread(kernel_, event))) != 0) {
        cpu.rip = kernel_.symbol(kernel_.layout.terminate_self);
        cpu.gpr[rcx] = current_process;
        cpu.gpr[rdx] = killed_status;
    } else { // The faulting instruction will simply fault again.
        const SpaceId victim = pending_kills_.extract(pending_kills_.begin()).value();
        calls_.call_then_return(event, kernel_.symbol(kernel_.layout.terminate_other), victim.value,
                                killed_status, success);
    }
    enable(kernel_.layout.access_fault, !pending_kills_.empty());
}

// PspInsertProcess(process, parent, ...). Nobody has a handle to it yet.
void Probes::on_insert_process(Event& event) {
    const SpaceId space{calls_.argument(event, 0)};
    const SpaceId creator = owner_of(kernel_, current_thread(kernel_, event));
    if (events_.intercepts_exec()) {
        const FileNames program{{describe(kernel_, paths_, space).executable}};
        if (const Action action = events_.executing(event, creator, program);
            action >= Action::block) {
            enforce(event, action, creator, access_denied);
            return;
        }
    }
    std::erase(ended_, space);
    const bool room = creators_.size() < creators_limit &&
                      std::ranges::count(creators_, creator,
                                         &decltype(creators_)::value_type::second) < children_limit;
    if (room) {
        creators_[space] = creator;
        enable(kernel_.layout.thread_startup, true);
    }
    events_.started(describe(kernel_, paths_, space));
    if (!room) {
        count_limit("suspended_processes");
        const ProcessInfo process = describe(kernel_, paths_, creator);
        throw GuestFault(
            "{} (pid {}) is past the limit of {} suspended new processes for one creator, or {} "
            "for one guest; setting up further ones counts as injection",
            process.executable, process.pid, children_limit, creators_limit);
    }
}

// PspInitializeThunkContext(), which a new thread reaches once it is no longer suspended.
void Probes::on_thread_startup(Event& event) {
    const SpaceId space = owner_of(kernel_, current_thread(kernel_, event));
    if (creators_.erase(space) != 0) {
        events_.roots_moved(); // A privileged process gives up its shadow root about now.
    }
    enable(kernel_.layout.thread_startup, !creators_.empty());
}

// MmCleanProcessAddressSpace(process)
void Probes::on_clean_address_space(Event& event) {
    const SpaceId space{calls_.argument(event, 0)};
    std::erase_if(creators_,
                  [&](const auto& entry) { return entry.first == space || entry.second == space; });
    std::erase_if(apc_callers_, [&](const auto& entry) { return entry.second.process == space; });
    apc_crowd_.erase(apc_crowd_.lower_bound({space, 0}),
                     apc_crowd_.upper_bound({space, UINT32_MAX}));
    pending_kills_.erase(space);
    enable(kernel_.layout.access_fault, !pending_kills_.empty());
    ended_.push_back(space);
    if (ended_.size() > ended_limit) {
        ended_.pop_front();
    }
    events_.ended(space);
}

// KiOutSwapProcesses(list)
void Probes::on_swap_out(Event& event) {
    calls_.await_return(event);
}

// KiReadyOutSwappedThreads(...), once a process is back in memory.
void Probes::on_swap_in(Event& /*event*/) {
    events_.roots_moved();
}

// KeSwapDirectoryTableBase(...). It is seldom called, so our own returns land here too.
void Probes::on_move_root(Event& event) {
    if (calls_.land(event)) {
        events_.roots_moved();
    } else if (!stopped_) {
        calls_.await_return(event);
    }
}

// MmProtectVirtualMemory(caller, process, &address, &size, protection, &old)
void Probes::on_protect(Event& event) {
    const Range bytes = user_span(kernel_.pointer(Va{calls_.argument(event, 2)}),
                                  kernel_.read<uint64_t>(Va{calls_.argument(event, 3)}));
    events_.reprotecting(SpaceId{calls_.argument(event, 1)},
                         {page_of(bytes.begin), page_of(bytes.end + (page_size - 1))},
                         (calls_.argument(event, 4) & writable_protections) != 0);
}

// MmCopyVirtualMemory(from_process, from, to_process, to, size, mode, &copied, ...). A read is a
// write to the caller.
void Probes::on_copy(Event& event) {
    const SpaceId target{calls_.argument(event, 2)};
    if (is_suspect(event, target)) {
        const Range range = user_span(Va{calls_.argument(event, 3)}, calls_.argument(event, 4));
        enforce(event, events_.writing(event, target, range), target, access_denied);
    }
}

// PspAllocateThread(process, ...)
void Probes::on_allocate_thread(Event& event) {
    check_injection(event, SpaceId{calls_.argument(event, 0)}, Operation::Kind::start_thread,
                    access_denied);
}

// PspSetContextThreadInternal(thread, ...) and PspWow64SetContextThread(thread, ...)
void Probes::on_set_context(Event& event) {
    check_injection(event, owner_of(kernel_, Va{calls_.argument(event, 0)}),
                    Operation::Kind::set_registers, access_denied);
}

// NtQueueApcThreadEx(handle, ...). Only KeInsertQueueApc has the thread itself, but every I/O calls
// that. So it is hooked just while some thread is in this system call.
void Probes::on_queue_apc(Event& event) {
    const Va thread = current_thread(kernel_, event);
    const ApcCaller caller{kernel_.read<uint32_t>(thread + kernel_.layout.thread_call),
                           owner_of(kernel_, thread)};
    if (apc_callers_.size() < apc_caller_limit || apc_callers_.contains(thread)) {
        apc_callers_[thread] = caller;
    } else { // Threads whose calls fail could crowd the rest out, so the rest go by the call alone.
        count_limit("apc_callers");
        apc_crowd_.emplace(caller.process, caller.system_call % system_call_count);
    }
    enable(kernel_.layout.insert_apc, true);
}

// KeInsertQueueApc(apc, ...), which returns a BOOLEAN.
void Probes::on_insert_apc(Event& event) {
    const Layout& at = kernel_.layout;
    const Va apc{calls_.argument(event, 0)};
    const Va caller = current_thread(kernel_, event);
    const auto call = kernel_.read<uint32_t>(caller + at.thread_call);
    const bool ours =
        ((apc_callers_.contains(caller) && call == apc_callers_[caller].system_call) ||
         apc_crowd_.contains({owner_of(kernel_, caller), call % system_call_count})) &&
        kernel_.read<uint8_t>(apc + at.apc_mode) == user_mode;
    if (ours) {
        apc_callers_.erase(caller);
    }
    forget_apc_callers();
    enable(at.insert_apc, !apc_callers_.empty() || !apc_crowd_.empty());
    if (ours) {
        check_injection(event, owner_of(kernel_, kernel_.pointer(apc + at.apc_thread)),
                        Operation::Kind::queue_apc, 0);
    }
}

// A call that failed early never comes to KeInsertQueueApc. A thread may be held up for any time,
// so it is known to have left the call only once it has made another, or has gone.
void Probes::forget_apc_callers() {
    for (size_t i = 0; i < apc_callers_checked && !apc_callers_.empty(); i++) {
        auto next = apc_callers_.upper_bound(last_checked_);
        next = next != apc_callers_.end() ? next : apc_callers_.begin();
        last_checked_ = next->first;
        const Va call = next->first + kernel_.layout.thread_call;
        if (!kernel_.memory.find(call) ||
            kernel_.read<uint32_t>(call) != next->second.system_call) {
            apc_callers_.erase(next);
        }
    }
}

// NtMapViewOfSection and its Ex form, just once each, to learn their numbers.
void Probes::on_map_call(Event& event) {
    const Va thread = current_thread(kernel_, event);
    if (kernel_.read<uint8_t>(thread + kernel_.layout.thread_mode) == user_mode) {
        map_calls_.insert(kernel_.read<uint32_t>(thread + kernel_.layout.thread_call));
        breakpoints_.enable(event.registers.rip, false);
    }
}

// This and the next run in the space that they map into, so their arguments, which vary by build,
// are not needed. Other system calls come here too: ALPC maps a large message into its receiver.
void Probes::on_map_data(Event& event) {
    const Va thread = current_thread(kernel_, event);
    if (map_calls_.contains(kernel_.read<uint32_t>(thread + kernel_.layout.thread_call))) {
        check_injection(event, space_around(kernel_, thread), Operation::Kind::map_section,
                        access_denied);
    }
}

void Probes::on_map_image(Event& event) {
    const SpaceId space = space_around(kernel_, current_thread(kernel_, event));
    const Action action =
        events_.mapping_code(event, space, {.range = user_range, .executable = true});
    action >= Action::block ? enforce(event, action, space, access_denied) : on_map_data(event);
}

// MiProbeAndLockPages(mdl, mode, operation), where operation 0 only reads. It returns nothing, and
// raises an exception for a bad address, which its callers turn into a failed call.
void Probes::on_lock_pages(Event& event) {
    const Layout& at = kernel_.layout;
    const Va mdl{calls_.argument(event, 0)};
    const SpaceId target = space_around(kernel_, current_thread(kernel_, event));
    const Range range =
        user_span(kernel_.pointer(mdl + at.mdl_start) + kernel_.read<uint32_t>(mdl + at.mdl_offset),
                  kernel_.read<uint32_t>(mdl + at.mdl_size));
    if (uint32_t(calls_.argument(event, 2)) == 0 || range.empty() ||
        target != owner_of(kernel_, current_thread(kernel_, event))) {
        return;
    }
    const Action action = events_.writing(event, target, range);
    if (action >= Action::block) {
        kernel_.memory.word(mdl + at.mdl_start) = 0;
    }
    if (action == Action::kill) {
        kill(&event, target);
    }
}

} // namespace vesper::nt
