// What is true of a guest, in terms that hold for every OS: processes, regions and acts.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.hpp"

namespace vesper {

// An address space. All that share one are one process to us.
using SpaceId = Number<struct AddressSpace>;

struct ProcessInfo {
    SpaceId space; // Zero for a kernel thread.
    uint32_t pid = 0;
    std::string executable; // Empty if the guest has paged it out.
    std::string started_as; // The path that was run, if that was a link or a script.
};

// A file that can be mapped.
struct File {
    uint64_t handle = 0; // The kernel's object. It may be freed and used again.
    uint64_t serial = 0; // Tells apart the files that have had one handle.
    uint64_t size = 0;
    uint64_t modified = 0;
    bool laid_out = false; // Its pages are those of the loaded image, not of the file on disk.

    bool same_as(const File& other) const {
        return handle == other.handle && serial == other.serial;
    }
};

// One mapping, as the guest's kernel records it.
struct Region {
    enum class Backing { anonymous, shared, file };

    Range range;
    Backing backing = Backing::anonymous;
    bool accessible = false;
    bool executable = false;
    bool writable = false;
    bool written = false; // It has had pages of its own.
    bool grows = false;   // The kernel treats it as a stack.
    // Backing::file is a private mapping of an ordinary file.
    File file;
    uint64_t offset = 0;
    uint64_t name_handle = 0;

    uint64_t offset_of(Va address) const { return offset + (address - range.begin); }
};

// What an act touches.
enum class Memory {
    module_code,
    import_table,
    private_memory,
    stack,
    shared_memory,
    file,           // Not code, in a file that others can change.
    rewritten_code, // Module code whose file was written.
    registers,
    any,
};

enum class Protection { exploit, injection, hooks };
enum class Action { allow, audit, block, kill }; // From mildest to harshest.

// Something that a protection may object to.
struct Act {
    enum class Kind {
        execute,
        write,         // Through the process's own address space.
        write_file,    // To the file behind a module.
        replace_page,  // Other content has appeared at a guarded address.
        write_remote,  // By another process.
        set_registers, // By another process, as are the rest.
        start_thread,
        queue_apc,
        map_section,
    };

    Kind kind = Kind::execute;
    Memory memory = Memory::private_memory;
    Va address;
    std::string module; // Empty if the address is in none.
    uint64_t module_offset = 0;
    std::string symbol; // The export at or before the address, if that is known.
    std::optional<ProcessInfo> source;
    Va instruction;
    bool can_be_dropped = true;
};

struct Verdict {
    Protection protection;
    Action action;
};

constexpr std::string_view name_of(Protection protection) {
    constexpr std::array names = {"exploit", "injection", "hooks"};
    return names.at(size_t(protection));
}

constexpr std::string_view name_of(Action action) {
    constexpr std::array names = {"allow", "audit", "block", "kill"};
    return names.at(size_t(action));
}

} // namespace vesper
