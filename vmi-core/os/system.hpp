// All knowledge of operating systems. Each turns its kernel's state into the same facts, and tells
// of the same happenings, through this interface.
#pragma once

#include <memory>

#include "base/descriptors.hpp"
#include "facts/facts.hpp"
#include "os/profile.hpp"
#include "trap/hooks.hpp"

namespace vesper {

// What the guest's kernel is about to do. Nothing here is told per context switch.
class Activity {
public:
    virtual ~Activity() = default;

    // A new program is loaded and has not run yet.
    virtual void started(const ProcessInfo& process) = 0;
    // A copy of a space is complete and has not run yet.
    virtual void forked(SpaceId parent, const ProcessInfo& child) = 0;
    // A space will not run again, and its tables are still whole.
    virtual void ended(SpaceId space) = 0;

    virtual void mapping_code(SpaceId space, const Region& region) = 0;
    virtual void reprotecting(SpaceId space, Range range, bool writable) = 0;
    // A file's modification time is being set by hand, which could hide a write.
    virtual void retiming(const File& file) = 0;

    // On behalf of the event's process. The call fails on block, and the target also ends on kill.
    virtual Action writing(const Event& event, SpaceId target, Range range) = 0;
    virtual Action setting_registers(const Event& event, SpaceId target) = 0;
};

// Any call may throw GuestFault. All take bounded time, whatever the guest's memory holds.
class System {
public:
    virtual ~System() = default;

    // The guest must be paused.
    virtual void install(Hooks& hooks, Activity& activity) = 0;
    // Whether to also tell of pages being pinned for a device to write, which EPT does not see.
    virtual void watch_pinning(bool watch) = 0;

    virtual std::vector<ProcessInfo> processes() const = 0;
    virtual ProcessInfo describe(SpaceId space) const = 0;
    virtual ProcessInfo current(const Event& event) const = 0;
    virtual std::vector<Gfn> roots(SpaceId space) const = 0;
    // Whether an address is in the stack of any thread of the event's process.
    virtual bool is_stack(const Event& event, SpaceId space, Va address) const = 0;
    // Ends a process, whatever its handlers. If it is the event's, it runs no more instructions.
    virtual void kill(Event* event, SpaceId space) = 0;

    // Those that overlap `range`, in order.
    virtual std::vector<Region> regions(SpaceId space, Range range) const = 0;
    virtual std::string path_of(const Region& region) const = 0;

    struct FilePage {
        uint64_t index;
        Gfn frame;
    };
    // The frames that the kernel has set aside for these pages of a file.
    virtual std::vector<FilePage> resident(const File& file, Interval<uint64_t> pages) const = 0;
    // The frame of one page, if it is resident and has been read in.
    virtual std::optional<Gfn> frame_of_page(const File& file, uint64_t index) const = 0;

    enum class Ownership {
        not_private,
        forked,    // Private, but others may see it until it is written.
        exclusive, // Private to one mapping.
    };
    virtual Ownership ownership(Gfn frame) const = 0;

    // The way into the agent's gate. Destroying a Door closes it. The guest must be paused.
    struct Door {
        virtual ~Door() = default;
    };
    virtual GateSite gate_site() const = 0;
    virtual std::unique_ptr<Door> open_door(Gfn gate, Va entry) = 0;
};

// Throws an Error that names everything missing, unless the profile has all that we need.
void check_profile(Profile& profile);

// Finds the kernel of a paused guest, without changing anything in it.
std::unique_ptr<System> find_system(Profile& profile, PhysicalMemory& memory,
                                    const std::vector<CpuState>& cpus);

} // namespace vesper
