// What is true of a guest, in terms that hold for every OS: processes, regions and acts.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.hpp"
#include "facts/file_names.hpp"

namespace vesper {

using WallTime = std::chrono::system_clock::time_point;

// An address space. All that share one are one process to us.
using SpaceId = Number<struct AddressSpace>;

struct ProcessInfo {
    SpaceId space; // Zero for a kernel thread.
    uint32_t pid = 0;
    std::string executable; // A real path. Empty if the guest has paged it out.
    std::string started_as; // The path that was run, if that was a link or a script.
    uint32_t parent = 0;    // Its pid, if the profile tells.
    FileNames program;      // The executable's other names.
    FileNames script;       // Those of the script that it was started for, if any.
    // Tells one start of a program from another. It lasts until the next exec, and forks share it.
    uint64_t image = 0;
};

// A file that can be mapped.
struct File {
    uint64_t handle = 0; // The kernel's object. It may be freed and used again.
    uint64_t serial = 0; // Tells apart the files that have had one handle.
    uint64_t size = 0;
    uint64_t modified = 0;
    bool written_last = false; // Nothing about it has changed since its contents did.
    bool laid_out = false;     // Its pages are those of the loaded image, not of the file on disk.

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
    bool for_tracing =
        false; // The kernel runs copies of traced instructions here, and only it writes them.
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

// An address, and what is known to be there.
struct Place {
    Va address;
    std::string module; // Empty if the address is in none.
    uint64_t offset = 0;
    std::vector<std::string> other_paths; // Of that module's file.
    // Each name of the export at or before it or, in an import table, of the import.
    std::vector<std::string> symbols;
    uint64_t symbol_offset = 0;
    std::string code; // The first bytes there, if they are code.
    bool wide = true; // Whether that is 64-bit code.
};

// The bytes that an inline hook needs.
constexpr uint64_t hook_size = 16;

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
    Place target;
    uint64_t size = 0;   // Of a write. Zero if it is not known.
    uint64_t count = 0;  // If not zero, it stands for this many acts, which `size` takes in.
    bool spills = false; // It also writes outside that module, or that kind of memory.
    std::optional<ProcessInfo> source;
    bool by_parent = false;
    Place instruction;
    Place caller; // Only if the instruction is in a helper that modules share, such as memcpy.
    // Only for a change that may be older than our watch: the modules that could have made it.
    std::optional<std::vector<std::string>> suspects;
    std::optional<uint64_t> unread; // The part of the module's file that would name the target.
    bool can_be_dropped = true;

    const Place& writer() const { return caller.module.empty() ? instruction : caller; }
};

struct Verdict {
    Protection protection;
    Action action;
};

// As policies and alerts spell them.
template <size_t count>
using Names = std::array<std::string_view, count>;
constexpr Names<3> protection_names = {"exploit", "injection", "hooks"};
constexpr Names<4> action_names = {"allow", "audit", "block", "kill"};
constexpr Names<4> outcome_names = {"allowed", "audited", "blocked", "killed"};
constexpr Names<9> act_names = {"execute",      "write",        "write_file",
                                "replace_page", "write_remote", "set_registers",
                                "start_thread", "queue_apc",    "map_section"};
constexpr Names<9> memory_names = {"module_code",    "import_table",  "private_memory",
                                   "stack",          "shared_memory", "file",
                                   "rewritten_code", "registers",     "any"};

constexpr std::string_view name_of(Protection protection) {
    return protection_names.at(size_t(protection));
}
constexpr std::string_view name_of(Action action) {
    return action_names.at(size_t(action));
}
constexpr std::string_view name_of(Act::Kind kind) {
    return act_names.at(size_t(kind));
}
constexpr std::string_view name_of(Memory memory) {
    return memory_names.at(size_t(memory));
}

constexpr Protection protection_against(Act::Kind kind) {
    return kind == Act::Kind::execute        ? Protection::exploit
           : kind >= Act::Kind::write_remote ? Protection::injection
                                             : Protection::hooks;
}

} // namespace vesper
