// The engine routes each event to the protections that it concerns, and keeps what they all share:
// the table of processes, exceptions, alerts and kills.
//
// These are the interfaces by which a protection watches a guest. Every function has a default that
// does nothing, so a protection overrides only what it needs.
#pragma once

#include "engine/enforcer.hpp"
#include "engine/self_check.hpp"
#include "modules/process_modules.hpp"

namespace vesper {

class KernelCall;
class Process;

// What one guest's monitors share.
struct GuestContext {
    GuestOs& os;
    PhysicalMemory& memory;
    Permissions& permissions;
    PageTableMonitor& page_tables;
    FrameOwners& frame_owners;
    ModuleCache& modules;
    Enforcer& enforcer;
};

// What becomes of a write that faulted on a restricted frame. Of several, the later one wins.
enum class WriteResponse {
    retry, // Run the instruction again: the frame is no longer restricted, or a page is coming in.
    step,  // Let this one write through. The restriction stays.
    drop,  // Finish the instruction without its write.
};

// An executable or marked page that is there, or is about to be.
struct MappedPage {
    Va page;
    Gfn frame;
    bool executable;
    bool verified; // It is module code.
};

// One protection's watch on one process. It owns the restrictions that it makes.
class ProcessMonitor : public ModuleListener {
public:
    // `parent` is the same protection's monitor of the process that this one was forked from.
    virtual void inherit(const ProcessMonitor& /*parent*/) {}
    // Whether it can go on under another app's rules. If not, protection starts afresh.
    virtual bool can_follow(const App& /*app*/) const { return true; }
    // The rules have changed, so whatever a verdict has allowed must be judged again.
    virtual void forget_verdicts() {}

    // A restriction that is made here is in force before the guest can use the page.
    virtual void on_mapped(const MappedPage& /*mapped*/) {}
    virtual void on_unmapped(Range /*range*/) {}
    // Protection begins, for a process that is not a fork.
    virtual void on_start(Loader /*loader*/) {}
    // The event's thread is making this part of a region executable.
    virtual void on_making_executable(const Event& /*event*/, const Region& /*region*/,
                                      Range /*part*/) {}
    // Any of its memory may become executable, with no word of it.
    virtual void on_losing_track() {}
    // As in OsEvents.
    virtual void on_mapping_executable(const Event& /*event*/, const Region& /*region*/) {}
    virtual void on_replacing(Range /*range*/) {}
    virtual void on_thread_started(Va /*stack*/) {}
    virtual void on_reprotecting(Range /*range*/, bool /*writable*/) {}

    // The process has faulted on a fetch. Returns false if that is not this monitor's doing.
    virtual bool on_execute(Event& /*event*/) { return false; }
    // Whether the process must not run this frame at some address.
    virtual bool denies_execution(Gfn /*frame*/) const { return false; }
    // Whether what is at this page must not run, whatever another protection's verdict.
    virtual bool vetoes_execution(Va /*page*/) const { return false; }

    // The next three come only for frames that the process has listed in FrameOwners, whoever
    // touched them.
    virtual WriteResponse on_write(Event& /*event*/) { return WriteResponse::retry; }
    // A stepped write has gone through.
    virtual void after_write(Gfn /*frame*/) {}
    // Someone else wants to run the frame. Returns true if it has just lifted a restriction.
    virtual bool release_if_idle(Gfn /*frame*/) { return false; }

    // A page of the file behind one of the process's modules is being written.
    virtual void on_file_write(const Module& /*module*/, uint64_t /*page*/,
                               const Event& /*event*/) {}

    // Adds what it believes to the self-check.
    virtual void describe(SelfCheck::Subject& /*subject*/) const {}
};

// One protection's watch on one guest. It outlives the process monitors that it makes.
class GuestMonitor {
public:
    virtual ~GuestMonitor() = default;
    virtual const Protection& protection() const = 0;

    // Null if it keeps nothing for each process.
    virtual std::unique_ptr<ProcessMonitor> attach(Process& /*process*/) { return nullptr; }
    // The kernel's call fails if this returns block or kill. If it throws GuestFault, the
    // descriptor's `on_error` decides.
    virtual Action on_call(KernelCall& /*call*/) { return Action::allow; }
    // Call at the end of every event.
    virtual void settle() {}
};

using MonitorFactory = std::unique_ptr<GuestMonitor> (*)(const GuestContext& guest);
using GuestMonitors = std::vector<std::unique_ptr<GuestMonitor>>;

} // namespace vesper
