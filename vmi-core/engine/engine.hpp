#pragma once

#include "engine/event_router.hpp"

namespace vesper {

// All that protects one guest and needs no Xen, wired together. vesperd and the unit tests both use
// this. Each member undoes its own changes, so their order matters.
struct Engine {
    // The guest, and the host under it.
    struct Platform {
        GuestOs& os;
        PhysicalMemory& memory;
        Journal& journal;
        View& guest_view;
        ScratchView::MakeView make_scratch_view;
        TableFilter* filter; // The agent's, or null.
        // As in Breakpoints::Services.
        std::function<Breakpoints::Copy()> allocate_frame;
        std::function<bool(Va, uint8_t, vesper_hook_filter)> offload_breakpoint;
        EventRouter::Host host;
    };
    struct Settings {
        GuestName name;
        Policy policy; // The guest's own part.
        std::span<const MonitorFactory> monitors;
        std::string identity_file; // As for Identities.
        Limits limits;
    };
    Engine(const Platform& platform, Settings settings, AlertLog& alerts);

    // Sets the kernel's breakpoints. The guest must be paused.
    void install() { context.os.install(breakpoints, dispatcher); }
    // Lifts every restriction but those of the breakpoints.
    void release();

    Counters counters;
    Permissions permissions;
    PageTableMonitor page_tables;
    TableWriter table_writer;
    Stepper stepper;
    ExecuteView execute_view;
    Breakpoints breakpoints;
    Enforcer enforcer;
    FrameOwners frame_owners;
    ModuleCache modules;
    DirtyLogs dirty_logs;
    GuestContext context;
    GuestMonitors monitors;
    ProcessTable processes;
    Dispatcher dispatcher;
    EventRouter router;
};

} // namespace vesper
