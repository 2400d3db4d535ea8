#include "os/linux/probes.hpp"

#include <asm/prctl.h>
#include <cerrno>
#include <climits>
#include <csignal>
#include <linux/ptrace.h>
#include <sys/mman.h>

#include "base/error.hpp"
#include "os/linux/exec.hpp"
#include "os/linux/files.hpp"
#include "os/linux/regions.hpp"
#include "os/linux/tasks.hpp"

namespace vesper::lnx {
namespace {

constexpr uint32_t foll_write = 0x1;
constexpr uint32_t attr_size = 1 << 3;
constexpr uint32_t attr_mtime = 1 << 5;
constexpr uint32_t script_bit = 0x2000; // It is set in "#!", and clear at the start of an ELF file.
constexpr size_t scripts_kept = 256;    // An exec that fails leaves its entry behind.
// For how many jiffies a write could get the same time as an earlier change: by the kernel's own
// clock, and on a file system that keeps only seconds.
constexpr uint64_t fine_time_jiffies = 3;
constexpr uint64_t coarse_time_jiffies = 2500;
constexpr std::array<Gpr, 6> argument_registers = {rdi, rsi, rdx, rcx, r8, r9};

uint64_t argument(const Event& event, size_t number) {
    return event.registers.gpr.at(argument_registers.at(number));
}

constexpr vesper_hook_filter if_set(size_t argument, uint32_t mask, bool protected_only = false) {
    return {mask, argument_registers.at(argument),
            uint8_t(protected_only ? VESPER_OWN_SPACE : VESPER_ANY_SPACE)};
}

// Of a field of the structure that an argument points to.
std::optional<vesper_hook_filter> by_field(size_t argument, uint64_t offset, uint32_t mask,
                                           vesper_hook_space space) {
    if (offset > UINT16_MAX) {
        return std::nullopt;
    }
    return vesper_hook_filter{mask, argument_registers.at(argument), uint8_t(space), 1,
                              uint16_t(offset)};
}

constexpr vesper_hook_filter if_protected = if_set(0, 0, true);

Range pages_at(uint64_t start, uint64_t count) {
    const uint64_t bytes = std::min(count, user_range.size() / page_size) * page_size;
    return user_span(Va{start}, bytes - std::min(bytes, start % page_size));
}

} // namespace

Probes::Probes(const Kernel& kernel, const Names& names, Breakpoints& breakpoints, OsEvents& events)
    : kernel_(kernel), names_(names), breakpoints_(breakpoints), events_(events) {
    const Layout& at = kernel.layout;
    add(at.finalize_exec, &Probes::on_exec);
    add(at.wake_up_new_task, &Probes::on_fork, if_protected);
    add(at.exit_mmap, &Probes::on_exit, by_field(0, at.mm_pgd, 0, VESPER_SPACE_AT_VALUE));
    add(at.mmap_region, &Probes::on_mmap, if_set(3, vm_exec, true));
    add(at.do_mprotect_pkey, &Probes::on_mprotect, if_protected);
    add(at.move_vma, &Probes::on_mremap, if_protected);
    add(at.setattr_copy, &Probes::on_setattr,
        by_field(2, at.attributes_valid, attr_mtime, VESPER_ANY_SPACE));
    add(at.access_remote_vm, &Probes::on_remote_copy, if_set(4, foll_write));
    add(at.pin_user_pages_remote, &Probes::on_remote_pin, if_set(3, foll_write));
    for (const uint64_t symbol : at.ptrace) {
        add(symbol, &Probes::on_ptrace);
    }
    for (const uint64_t symbol : at.pin_own_pages) {
        add(symbol, &Probes::on_own_pin);
    }
    if (const auto& growth = at.growth) {
        add(growth->vma_to_resize, &Probes::on_resize, if_protected);
        add(growth->mprotect_fixup, &Probes::on_stack_protect, if_set(5, vm_grows_down, true));
        add(growth->install_special_mapping, &Probes::on_special_mapping, if_set(3, vm_exec, true));
        for (const uint64_t symbol : growth->set_personality) {
            add(symbol, &Probes::on_personality, if_protected);
        }
    }
    if (const auto& scripts = at.scripts) {
        add(scripts->load_script, &Probes::on_script,
            by_field(0, scripts->binprm_start, script_bit, VESPER_ANY_SPACE));
    }
    if (events.intercepts_exec()) {
        if (!at.execs) {
            throw Error("its profile lacks begin_new_exec; import the profile again");
        }
        add(at.execs->begin_new_exec, &Probes::on_begin_exec, if_protected);
    }
    if (const auto& times = at.times) {
        for (const uint64_t symbol : times->note_write) {
            add(symbol, &Probes::on_file_write);
        }
        add(times->note_request, &Probes::on_write_request);
        watch_writes(false);
    }
    watch_pinning(false);
}

void Probes::add(uint64_t symbol, Handler handler, std::optional<vesper_hook_filter> filter) {
    const Va address = kernel_.symbol(symbol);
    breakpoints_.add(
        address, kernel_.memory.translate(address),
        [this, handler](Event& event) { (this->*handler)(event); }, filter);
}

void Probes::watch_pinning(bool watch) {
    for (const uint64_t symbol : kernel_.layout.pin_own_pages) {
        breakpoints_.enable(kernel_.symbol(symbol), watch);
    }
}

void Probes::watch_writes(bool watch) {
    const Layout::Times& times = kernel_.layout.times.value();
    for (const uint64_t symbol : times.note_write) {
        breakpoints_.enable(kernel_.symbol(symbol), watch);
    }
    breakpoints_.enable(kernel_.symbol(times.note_request), watch);
}

SpaceId Probes::caller(const Event& event) const {
    return space_of(kernel_, current_task(kernel_, event));
}

// load_script(bprm), which is tried on each file. By the end of the exec, a script has been closed.
void Probes::on_script(Event& event) {
    const Layout& at = kernel_.layout;
    const Va binprm{argument(event, 0)};
    const Va given = kernel_.pointer(binprm + at.binprm_filename);
    // An interpreter may be a script in its turn.
    if (kernel_.memory.read_string(binprm + at.scripts.value().binprm_start, 2) == "#!" &&
        at.naming && kernel_.pointer(binprm + at.naming->binprm_interpreter) == given) {
        if (scripts_.size() == scripts_kept) {
            scripts_.clear();
        }
        scripts_[{binprm, kernel_.memory.read_string(given, PATH_MAX)}] =
            names_.of_file(kernel_.pointer(binprm + at.scripts.value().binprm_file));
    }
}

// begin_new_exec(bprm). For a script, the file is by now its interpreter.
void Probes::on_begin_exec(Event& event) {
    const SpaceId space = caller(event);
    const Va file =
        kernel_.pointer(Va{argument(event, 0)} + kernel_.layout.execs.value().binprm_file);
    enforce(event, events_.executing(event, space, names_.of_file(file)), space,
            Result::not_permitted);
}

// finalize_exec(bprm)
void Probes::on_exec(Event& event) {
    const Va binprm{argument(event, 0)};
    const Va task = current_task(kernel_, event);
    ProcessInfo process = describe(kernel_, names_, space_of(kernel_, task), task);
    process.started_as = kernel_.memory.read_string(
        kernel_.pointer(binprm + kernel_.layout.binprm_filename), PATH_MAX);
    const auto script = scripts_.extract({binprm, process.started_as});
    try {
        describe_exec(kernel_, names_, task, binprm,
                      script ? std::optional(script.mapped()) : std::nullopt, process);
    } catch (const GuestFault& fault) { // Its real paths still count.
        events_.started(process);
        throw GuestFault("{} (pid {}) cannot be identified by its links: {}", process.executable,
                         process.pid, fault.what());
    }
    events_.started(process);
}

// wake_up_new_task(task)
void Probes::on_fork(Event& event) {
    const Va task{argument(event, 0)};
    const SpaceId child = space_of(kernel_, task);
    if (const SpaceId parent = caller(event); child && child != parent) {
        events_.forked(parent, numbers_of(kernel_, child, task));
    }
}

// exit_mmap(mm), which also follows an exec.
void Probes::on_exit(Event& event) {
    events_.ended(SpaceId{argument(event, 0)});
}

// mmap_region(file, address, length, flags, page_offset, ...)
void Probes::on_mmap(Event& event) {
    const Range range = user_span(Va{argument(event, 1)}, argument(event, 2));
    const SpaceId space = caller(event);
    if (const uint64_t flags = argument(event, 3); (flags & vm_exec) != 0) {
        events_.may_execute(space, (flags & vm_grows_down) != 0 ? user_range : range);
    }
    const Region region =
        make_region(kernel_, range, argument(event, 3), Va{argument(event, 0)}, argument(event, 4));
    enforce(event, events_.mapping_code(event, space, region), space, Result::not_permitted);
}

// do_mprotect_pkey(address, length, protection, key)
void Probes::on_mprotect(Event& event) {
    constexpr uint64_t prot_sem = 0x8;
    constexpr uint64_t known =
        PROT_READ | PROT_WRITE | PROT_EXEC | prot_sem | PROT_GROWSDOWN | PROT_GROWSUP;
    const Range range =
        user_span(Va{argument(event, 0)}, pages_for(argument(event, 1)) * page_size);
    // The kernel has yet to check these arguments, and will change nothing if they are wrong.
    if (range.empty() || argument(event, 0) % page_size != 0 ||
        argument(event, 1) > ~argument(event, 0) || (argument(event, 2) & ~known) != 0) {
        return;
    }
    const SpaceId space = caller(event);
    if ((argument(event, 2) & PROT_EXEC) != 0) {
        events_.may_execute(space, range);
        events_.making_executable(space, range);
    }
    events_.reprotecting(space, range, (argument(event, 2) & PROT_WRITE) != 0);
}

// mprotect_fixup(tlb, vma, previous, start, end, flags). An executable stack may grow anywhere.
void Probes::on_stack_protect(Event& event) {
    if ((argument(event, 5) & vm_exec) != 0) {
        events_.may_execute(caller(event), user_range);
    }
}

// vma_to_resize(address, length, new_length, flags), with the mappings locked.
void Probes::on_resize(Event& event) {
    const SpaceId space = caller(event);
    const Range range = user_span(Va{argument(event, 0)}, argument(event, 2));
    const auto found = regions(kernel_, mm_of(space), page_range(range.begin));
    if (!found.empty() && found[0].executable) {
        events_.may_execute(space, range);
    }
}

// _install_special_mapping(mm, address, length, flags, ...), for a new vDSO or a uprobe's page.
void Probes::on_special_mapping(Event& event) {
    events_.may_execute(SpaceId{argument(event, 0)},
                        user_span(Va{argument(event, 1)}, argument(event, 2)));
}

// personality(), which can make all that is readable executable.
void Probes::on_personality(Event& event) {
    events_.may_execute(caller(event), user_range);
}

// move_vma(vma, address, length, new_length, new_address, ...). A page that leaves its marked
// address could be changed elsewhere, by a device even, and brought back. So the move counts as the
// write.
void Probes::on_mremap(Event& event) {
    const SpaceId target = caller(event);
    if ((kernel_.word(Va{argument(event, 0)} + kernel_.layout.vma_flags) & vm_exec) != 0) {
        events_.may_execute(target, user_span(Va{argument(event, 4)}, argument(event, 3)));
    }
    const Range range = user_span(Va{argument(event, 1)}, argument(event, 2));
    enforce(event, events_.writing(event, target, range), target, Result::not_permitted);
}

// setattr_copy(namespace, inode, attributes), which comes after the permission checks. The inode
// still has its old time, which shows whether it has been written.
void Probes::on_setattr(Event& event) {
    const auto& times = kernel_.layout.times;
    const Va attributes{argument(event, 2)};
    const auto valid = kernel_.memory.read<uint32_t>(attributes + kernel_.layout.attributes_valid);
    if ((valid & attr_mtime) == 0) {
        return;
    }
    const File file = file_of_inode(kernel_, Va{argument(event, 1)});
    if (!times || (valid & attr_size) != 0) {
        events_.changing(file);
        return;
    }
    const uint64_t modified = read_time(kernel_, attributes + times->attributes_mtime);
    const uint64_t now = read_time(kernel_, attributes + times->attributes_ctime);
    if (events_.retiming(file, modified, int64_t(modified - now) > 0)) {
        watch_writes_until_ =
            std::max(watch_writes_until_,
                     kernel_.word(kernel_.symbol(times->jiffies)) +
                         (now % one_second == 0 ? coarse_time_jiffies : fine_time_jiffies));
        watch_writes(true);
    }
}

// file_modified(file) and file_update_time(file). Every write comes by one of them or the next, so
// they are hooked only for a moment.
void Probes::on_file_write(Event& event) {
    note_write(Va{argument(event, 0)});
}

// kiocb_modified(request)
void Probes::on_write_request(Event& event) {
    note_write(kernel_.pointer(Va{argument(event, 0)} + kernel_.layout.times.value().request_file));
}

void Probes::note_write(Va file) {
    watch_writes(kernel_.word(kernel_.symbol(kernel_.layout.times.value().jiffies)) <=
                 watch_writes_until_);
    events_.changing(file_of_inode(kernel_, inode_of(kernel_, file)));
}

// __access_remote_vm(mm, address, buffer, length, flags), for /proc/PID/mem and ptrace. It returns
// the number of bytes copied.
void Probes::on_remote_copy(Event& event) {
    const SpaceId target{argument(event, 0)};
    const Range range = user_span(Va{argument(event, 1)}, uint32_t(argument(event, 3)));
    enforce(event, events_.writing(event, target, range), target, Result::zero);
}

// pin_user_pages_remote(mm, address, count, flags, ...), for process_vm_writev.
void Probes::on_remote_pin(Event& event) {
    const SpaceId target{argument(event, 0)};
    const Range range = pages_at(argument(event, 1), argument(event, 2));
    enforce(event, events_.writing(event, target, range), target, Result::not_permitted);
}

// get_user_pages(address, count, flags, ...) and its kin, for O_DIRECT and io_uring.
void Probes::on_own_pin(Event& event) {
    if ((argument(event, 2) & foll_write) != 0) {
        const SpaceId target = caller(event);
        const Range range = pages_at(argument(event, 0), uint32_t(argument(event, 1)));
        enforce(event, events_.writing(event, target, range), target, Result::not_permitted);
    }
}

// arch_ptrace(task, request, address, data), and the same for 32-bit callers.
void Probes::on_ptrace(Event& event) {
    switch (uint32_t(argument(event, 1))) {
    case PTRACE_ARCH_PRCTL:
        if (const auto option = uint32_t(argument(event, 3));
            option == ARCH_GET_FS || option == ARCH_GET_GS) {
            return;
        }
        break;
    case PTRACE_POKEUSR:
    case PTRACE_SETREGS:
    case PTRACE_SETFPREGS:
    case PTRACE_SETFPXREGS:
    case PTRACE_SETREGSET:
    case PTRACE_SET_THREAD_AREA:
        break;
    default:
        return;
    }
    const SpaceId target = space_of(kernel_, Va{argument(event, 0)});
    enforce(event, events_.injecting(event, target, Operation::Kind::set_registers), target,
            Result::not_permitted);
}

// To kill, the function is replaced by tail calls to others of the kernel's. That needs nothing
// more from us, so it is safe even if we detach at once.
void Probes::enforce(Event& event, Action action, SpaceId target, Result result) const {
    if (action < Action::block) {
        return;
    }
    Registers& cpu = event.registers;
    const Va victim = action == Action::kill ? owner_of(kernel_, target) : Va{};
    const Va fail = kernel_.symbol(kernel_.layout.return_error);
    if (victim) {
        if (result == Result::not_permitted) {
            kernel_.memory.word(Va{cpu.gpr[rsp] - sizeof fail}) = fail.value;
            cpu.gpr[rsp] -= sizeof fail;
        }
        // Unlike a bit set by hand, this wakes a victim that sleeps. It returns zero.
        cpu.rip = kernel_.symbol(kernel_.layout.send_sig);
        cpu.gpr[rdi] = SIGKILL;
        cpu.gpr[rsi] = victim.value;
        cpu.gpr[rdx] = 1; // From the kernel.
    } else {
        cpu.rip = kernel_.pointer(Va{cpu.gpr[rsp]});
        cpu.gpr[rsp] += sizeof cpu.rip;
        cpu.gpr[rax] = result == Result::zero ? 0 : -EPERM;
    }
}

} // namespace vesper::lnx
