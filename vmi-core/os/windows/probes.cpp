#include "os/windows/probes.hpp"

#include "base/error.hpp"
#include "os/windows/loader.hpp"
#include "os/windows/users.hpp"
#include "os/windows/vads.hpp"
#include "trap/faults.hpp"

namespace vesper::nt {
namespace {

constexpr uint64_t success = 0;
constexpr uint64_t access_denied = 0xc0000022;
constexpr uint64_t killed_status = 0xc0000409; // What Windows' own mitigations end a process with.
constexpr uint64_t current_process = ~uint64_t{0};
constexpr uint64_t writable_protections = 0xcc; // READWRITE and WRITECOPY, with or without EXECUTE.
constexpr uint64_t executable_protections = 0xf0;
constexpr uint64_t mem_reserve = 0x2000;
// Of processes that have not run yet: one creator's, and all.
constexpr ptrdiff_t children_limit = 1024;
constexpr size_t creators_limit = 16384;
constexpr size_t pending_kill_limit = 65536;
constexpr size_t ended_limit = 256;

Range whole_pages(Va start, uint64_t size) {
    const Range bytes = user_span(start, size);
    return {page_of(bytes.begin), page_of(bytes.end + (page_size - 1))};
}

} // namespace

Probes::Probes(const Kernel& kernel, const Paths& paths, Breakpoints& breakpoints, OsEvents& events)
    : kernel_(kernel), paths_(paths), breakpoints_(breakpoints), events_(events),
      calls_(kernel, breakpoints.journal(), kernel.symbol(kernel.layout.move_root)) {
    const Layout& at = kernel.layout;
    add_system_call(at.insert_process, &Probes::on_insert_process);
    add(at.thread_startup, &Probes::on_thread_startup, false);
    add(at.clean_address_space, &Probes::on_clean_address_space);
    add(at.swap_out, &Probes::on_swap_out);
    add(at.swap_in, &Probes::on_swap_in);
    add(at.move_root, &Probes::on_move_root);
    add_system_call(at.protect_memory, &Probes::on_protect);
    add_system_call(at.copy_memory, &Probes::on_copy);
    add_system_call(at.allocate_thread, &Probes::on_allocate_thread);
    add_system_call(at.set_context, &Probes::on_set_context);
    add_system_call(at.set_wow64_context, &Probes::on_set_context);
    add(at.queue_apc, &Probes::on_queue_apc);
    add(at.insert_apc, &Probes::on_insert_apc, false);
    for (const uint64_t symbol : at.map_calls) {
        add(symbol, &Probes::on_map_call);
    }
    add_system_call(at.map_image, &Probes::on_map_image);
    add_system_call(at.map_data, &Probes::on_map_data);
    add(at.lock_pages, &Probes::on_lock_pages, false);
    add(at.access_fault, &Probes::on_access_fault, false);
    if (const auto& provenance = at.provenance) {
        add_system_call(provenance->allocate, &Probes::on_allocate);
        add_system_call(provenance->allocate_extended, &Probes::on_allocate);
        add(provenance->insert_vad, &Probes::on_insert_vad, false);
    }
}

void Probes::add(uint64_t symbol, Handler handler, bool enabled) {
    set(symbol, std::bind_front(handler, this), enabled);
}

void Probes::add_system_call(uint64_t symbol, Handler handler) {
    const auto handle = [this, handler](Event& event) {
        const SpaceId space = owner_of(kernel_, current_thread(kernel_, event));
        if (!enforce(event, events_.calling(event, space), space, access_denied)) {
            (this->*handler)(event);
        }
    };
    set(symbol, handle, true);
}

void Probes::set(uint64_t symbol, Breakpoints::Handler handler, bool enabled) {
    const Va address = kernel_.symbol(symbol);
    hooked_[symbol] = kernel_.memory.find(address).value_or(Gpa{});
    verify();
    breakpoints_.add(address, hooked_[symbol], std::move(handler), std::nullopt);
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
    return is_for_user(kernel_, thread) &&
           kernel_.bits(process_of(target), at.process_inserted) != 0 &&
           !is_setting_up(event, target) && !is_part_of_windows(owner_of(kernel_, thread));
}

void Probes::check_injection(Event& event, SpaceId target, Operation::Kind kind, uint64_t failure) {
    if (is_suspect(event, target)) {
        enforce(event, events_.injecting(event, target, kind), target, failure);
    }
}

bool Probes::enforce(Event& event, Action action, SpaceId target, uint64_t failure) {
    if (action == Action::kill && target != owner_of(kernel_, current_thread(kernel_, event))) {
        calls_.call_then_return(event, kernel_.symbol(kernel_.layout.terminate_other), target.value,
                                killed_status, failure);
    } else if (action >= Action::block) {
        calls_.return_from(event, failure);
        if (action == Action::kill) {
            kill(&event, target);
        }
    }
    return action >= Action::block;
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
    const auto launch = [&] {
        return Launch{.program = {{describe(kernel_, paths_, space).executable}},
                      .command_line = command_line_of(kernel_, space)};
    };
    if (enforce(event, events_.executing(event, creator, launch), creator, access_denied)) {
        return;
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
    apc_callers_.forget(space);
    vad_makers_.forget(space);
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
    const SpaceId target{calls_.argument(event, 1)};
    const Range range = whole_pages(kernel_.pointer(Va{calls_.argument(event, 2)}),
                                    kernel_.read<uint64_t>(Va{calls_.argument(event, 3)}));
    const uint64_t protection = calls_.argument(event, 4);
    if ((protection & executable_protections) == 0 ||
        !enforce(event, events_.making_executable(event, target, range), target, access_denied)) {
        events_.reprotecting(target, range, (protection & writable_protections) != 0);
    }
}

// NtAllocateVirtualMemory(handle, &address, zero_bits, &size, type, protection), and its Ex form,
// which has no zero_bits. To commit pages that are reserved already also sets their protection.
void Probes::on_allocate(Event& event) {
    const bool extended =
        event.registers.rip == kernel_.symbol(kernel_.layout.provenance.value().allocate_extended);
    const unsigned size = extended ? 2 : 3;
    if ((calls_.argument(event, size + 2) & executable_protections) == 0) {
        return;
    }
    expect_vad(event);
    if (calls_.argument(event, 0) != current_process ||
        (calls_.argument(event, size + 1) & mem_reserve) != 0) {
        return;
    }
    const SpaceId space = space_around(kernel_, current_thread(kernel_, event));
    const auto read = [&](unsigned number) { // The call fails by itself if a pointer is bad.
        uint64_t value = 0;
        VirtualMemory(kernel_.physical, frame_in(event.cr3))
            .read_some(Va{calls_.argument(event, number)},
                       {reinterpret_cast<uint8_t*>(&value), sizeof value});
        return value;
    };
    if (const Va address{read(1)}) {
        enforce(event, events_.making_executable(event, space, whole_pages(address, read(size))),
                space, access_denied);
    }
}

// The address of a new region is known only in MiInsertVad, which every allocation calls. So that
// is hooked just while some thread is making a region that may be executable.
void Probes::expect_vad(const Event& event) {
    if (const auto& provenance = kernel_.layout.provenance) {
        vad_makers_.enter(current_thread(kernel_, event));
        enable(provenance->insert_vad, true);
    }
}

// MiInsertVad(vad, process, ...)
void Probes::on_insert_vad(Event& event) {
    vad_makers_.leave(current_thread(kernel_, event));
    vad_makers_.forget_some();
    enable(kernel_.layout.provenance.value().insert_vad, !vad_makers_.empty());
    const SpaceId space{calls_.argument(event, 1)};
    if (const Region region = new_region(kernel_, Va{calls_.argument(event, 0)});
        region.executable) {
        events_.mapping_executable(event, space, region);
    } else {
        events_.replacing(space, region.range);
    }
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
    apc_callers_.enter(current_thread(kernel_, event));
    enable(kernel_.layout.insert_apc, true);
}

// KeInsertQueueApc(apc, ...), which returns a BOOLEAN.
void Probes::on_insert_apc(Event& event) {
    const Layout& at = kernel_.layout;
    const Va apc{calls_.argument(event, 0)};
    const Va caller = current_thread(kernel_, event);
    const bool ours =
        apc_callers_.contains(caller) && kernel_.read<uint8_t>(apc + at.apc_mode) == user_mode;
    if (ours) {
        apc_callers_.leave(caller);
    }
    apc_callers_.forget_some();
    enable(at.insert_apc, !apc_callers_.empty());
    if (ours) {
        check_injection(event, owner_of(kernel_, kernel_.pointer(apc + at.apc_thread)),
                        Operation::Kind::queue_apc, 0);
    }
}

// NtMapViewOfSection and its Ex form, just once each, to learn their numbers.
void Probes::on_map_call(Event& event) {
    const Va thread = current_thread(kernel_, event);
    if (is_for_user(kernel_, thread)) {
        map_calls_.insert(kernel_.read<uint32_t>(thread + kernel_.layout.thread_call));
        breakpoints_.enable(event.registers.rip, false);
    }
}

// This and the next run in the space that they map into, so most of their arguments, which vary by
// build, are not needed. Other system calls come here too: ALPC maps a large message into its
// receiver.
void Probes::on_map_data(Event& event) {
    const Va thread = current_thread(kernel_, event);
    expect_vad(event);
    if (map_calls_.contains(kernel_.read<uint32_t>(thread + kernel_.layout.thread_call))) {
        check_injection(event, space_around(kernel_, thread), Operation::Kind::map_section,
                        access_denied);
    }
}

// MiMapViewOfImageSection(control_area, ...). An image that we cannot make out here is judged when
// its code is first mapped.
void Probes::on_map_image(Event& event) {
    const Layout& at = kernel_.layout;
    const SpaceId space = space_around(kernel_, current_thread(kernel_, event));
    const Va area{calls_.argument(event, 0)};
    std::optional<Region> image;
    try {
        if (at.provenance && kernel_.pointer(kernel_.pointer(area + at.area_segment) +
                                             at.provenance->segment_area) == area) {
            image = region_of_image(kernel_, area);
        }
    } catch (const GuestFault&) { // NOLINT(bugprone-empty-catch)
    }
    if (!image || !enforce(event, events_.loading(event, space, *image), space, access_denied)) {
        events_.mapping_code(space, {.range = user_range, .executable = true});
        on_map_data(event);
    }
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
