#include "os/linux/probes.hpp"

#include <asm/prctl.h>
#include <cerrno>
#include <climits>
#include <csignal>
#include <linux/ptrace.h>
#include <sys/mman.h>

#include "os/linux/files.hpp"
#include "os/linux/regions.hpp"
#include "os/linux/tasks.hpp"

namespace vesper::lnx {
namespace {

constexpr uint32_t foll_write = 0x1;
constexpr uint32_t attr_mtime = 1 << 5;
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
    return user_span(Va{start}, (std::min(count, user_range.size() / page_size) * page_size) -
                                    start % page_size);
}

} // namespace

Probes::Probes(const Kernel& kernel, Hooks& hooks, Activity& activity)
    : kernel_(kernel), hooks_(hooks), activity_(activity) {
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
    watch_pinning(false);
}

void Probes::add(uint64_t symbol, Handler handler, std::optional<vesper_hook_filter> filter) {
    const Va address = kernel_.symbol(symbol);
    hooks_.add(
        address, kernel_.memory.translate(address),
        [this, handler](Event& event) { (this->*handler)(event); }, filter);
}

void Probes::watch_pinning(bool watch) {
    for (const uint64_t symbol : kernel_.layout.pin_own_pages) {
        hooks_.enable(kernel_.symbol(symbol), watch);
    }
}

SpaceId Probes::caller(const Event& event) const {
    return space_of(kernel_, current_task(kernel_, event));
}

// finalize_exec(bprm)
void Probes::on_exec(Event& event) {
    ProcessInfo process = describe(kernel_, caller(event), current_task(kernel_, event));
    const Va name = kernel_.pointer(Va{argument(event, 0)} + kernel_.layout.binprm_filename);
    process.started_as = kernel_.memory.read_string(name, PATH_MAX);
    activity_.started(process);
}

// wake_up_new_task(task)
void Probes::on_fork(Event& event) {
    const Va task{argument(event, 0)};
    const SpaceId child = space_of(kernel_, task);
    if (const SpaceId parent = caller(event); child && child != parent) {
        activity_.forked(parent, describe(kernel_, child, task));
    }
}

// exit_mmap(mm), which also follows an exec.
void Probes::on_exit(Event& event) {
    activity_.ended(SpaceId{argument(event, 0)});
}

// mmap_region(file, address, length, flags, page_offset, ...)
void Probes::on_mmap(Event& event) {
    const Range range = user_span(Va{argument(event, 1)}, argument(event, 2));
    const SpaceId space = caller(event);
    if (const uint64_t flags = argument(event, 3); (flags & vm_exec) != 0) {
        activity_.may_execute(space, (flags & vm_grows_down) != 0 ? user_range : range);
    }
    activity_.mapping_code(space, make_region(kernel_, range, argument(event, 3),
                                              Va{argument(event, 0)}, argument(event, 4)));
}

// do_mprotect_pkey(address, length, protection, key)
void Probes::on_mprotect(Event& event) {
    const SpaceId space = caller(event);
    const Range range = pages_at(argument(event, 0), pages_for(argument(event, 1)));
    if ((argument(event, 2) & PROT_EXEC) != 0) {
        activity_.may_execute(space, range);
        activity_.making_executable(space, range);
    }
    activity_.reprotecting(space, range, (argument(event, 2) & PROT_WRITE) != 0);
}

// mprotect_fixup(tlb, vma, previous, start, end, flags). An executable stack may grow anywhere.
void Probes::on_stack_protect(Event& event) {
    if ((argument(event, 5) & vm_exec) != 0) {
        activity_.may_execute(caller(event), user_range);
    }
}

// vma_to_resize(address, length, new_length, flags), with the mappings locked.
void Probes::on_resize(Event& event) {
    const SpaceId space = caller(event);
    const Range range = user_span(Va{argument(event, 0)}, argument(event, 2));
    const auto found = regions(kernel_, mm_of(space), page_range(range.begin));
    if (!found.empty() && found[0].executable) {
        activity_.may_execute(space, range);
    }
}

// _install_special_mapping(mm, address, length, flags, ...), for a new vDSO or a uprobe's page.
void Probes::on_special_mapping(Event& event) {
    activity_.may_execute(SpaceId{argument(event, 0)},
                          user_span(Va{argument(event, 1)}, argument(event, 2)));
}

// personality(), which can make all that is readable executable.
void Probes::on_personality(Event& event) {
    activity_.may_execute(caller(event), user_range);
}

// move_vma(vma, address, length, new_length, new_address, ...). A page that leaves its marked
// address could be changed elsewhere, by a device even, and brought back. So the move counts as the
// write.
void Probes::on_mremap(Event& event) {
    const SpaceId target = caller(event);
    if ((kernel_.word(Va{argument(event, 0)} + kernel_.layout.vma_flags) & vm_exec) != 0) {
        activity_.may_execute(target, user_span(Va{argument(event, 4)}, argument(event, 3)));
    }
    const Range range = user_span(Va{argument(event, 1)}, argument(event, 2));
    enforce(event, activity_.writing(event, target, range), target, Result::not_permitted);
}

// setattr_copy(namespace, inode, attributes), which comes after the permission checks.
void Probes::on_setattr(Event& event) {
    const Va valid = Va{argument(event, 2)} + kernel_.layout.attributes_valid;
    if ((kernel_.memory.read<uint32_t>(valid) & attr_mtime) != 0) {
        activity_.retiming(file_of_inode(kernel_, Va{argument(event, 1)}));
    }
}

// __access_remote_vm(mm, address, buffer, length, flags), for /proc/PID/mem and ptrace. It returns
// the number of bytes copied.
void Probes::on_remote_copy(Event& event) {
    const SpaceId target{argument(event, 0)};
    const Range range = user_span(Va{argument(event, 1)}, uint32_t(argument(event, 3)));
    enforce(event, activity_.writing(event, target, range), target, Result::zero);
}

// pin_user_pages_remote(mm, address, count, flags, ...), for process_vm_writev.
void Probes::on_remote_pin(Event& event) {
    const SpaceId target{argument(event, 0)};
    const Range range = pages_at(argument(event, 1), argument(event, 2));
    enforce(event, activity_.writing(event, target, range), target, Result::not_permitted);
}

// get_user_pages(address, count, flags, ...) and its kin, for O_DIRECT and io_uring.
void Probes::on_own_pin(Event& event) {
    if ((argument(event, 2) & foll_write) != 0) {
        const SpaceId target = caller(event);
        const Range range = pages_at(argument(event, 0), uint32_t(argument(event, 1)));
        enforce(event, activity_.writing(event, target, range), target, Result::not_permitted);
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
    enforce(event, activity_.intruding(event, target, Act::Kind::set_registers), target,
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
