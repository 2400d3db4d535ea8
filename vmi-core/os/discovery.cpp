#include "os/discovery.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "os/linux/linux.hpp"
#include "os/windows/locate.hpp"
#include "os/windows/windows.hpp"

namespace vesper {
namespace {

constexpr uint64_t cr4_five_levels = 1 << 12;
// Linux's image is always in the last 2 GiB, and Windows keeps only its HAL's heap there.
constexpr Va linux_image{0xffffffff80000000};
constexpr std::string_view linux_prefix = "linux-";

std::unique_ptr<GuestOs> open_windows(Profiles& profiles, PhysicalMemory& memory,
                                      const nt::Location& found) {
    const auto matching = profiles.candidates(found.id);
    if (matching.empty()) {
        throw Error("{} has no profile of its Windows kernel, ntkrnlmp.pdb {}; get that PDB from "
                    "Microsoft's symbol server, or its ISF, and run `{}`",
                    profiles.path(), found.id, profiles.import_command("ntkrnlmp.pdb"));
    }
    return std::make_unique<nt::Windows>(nt::Kernel(*matching[0], memory, found));
}

std::unique_ptr<GuestOs> open_linux(Profiles& profiles, PhysicalMemory& memory,
                                    const CpuState& cpu) {
    const auto candidates = profiles.candidates("");
    for (Profile* profile : candidates) {
        try {
            return std::make_unique<lnx::Linux>(lnx::Kernel(*profile, memory, cpu));
        } catch (const Error&) {
            if (candidates.size() == 1) {
                throw;
            }
        }
    }
    throw Error(
        "{} has no profile of its Linux kernel; make an ISF of the one that its /proc/version "
        "names, and run `{}`",
        profiles.path(), profiles.import_command("FILE"));
}

} // namespace

void check_profile(Profile& profile) {
    if (profile.windows_id().empty()) {
        const lnx::Layout layout(profile);
    } else {
        const nt::Layout layout(profile);
    }
}

ProfileName name_of(Profile& profile) {
    if (const std::string id = profile.windows_id(); !id.empty()) {
        return {id + ".json", "Windows, ntkrnlmp.pdb " + id};
    }
    const std::string text = lnx::Layout(profile).banner_text;
    const std::string banner = text.substr(0, text.find('\n'));
    return {fmt::format("{}{:016x}.json", linux_prefix, std::hash<std::string>{}(banner)), banner};
}

Profiles::Profiles(std::string path)
    : path_(std::move(path)),
      is_folder_(path_ == default_profiles || std::filesystem::is_directory(path_)) {
    if (!is_folder_) {
        check_profile(*loaded_.emplace_back(std::make_unique<Profile>(Profile::load(path_))));
    }
}

std::vector<Profile*> Profiles::candidates(const std::string& windows_id) {
    if (std::error_code absent; is_folder_) {
        loaded_.clear();
        for (const auto& entry : std::filesystem::directory_iterator(path_, absent)) {
            const std::string name = entry.path().filename();
            if (windows_id.empty() ? name.starts_with(linux_prefix) && name.ends_with(".json")
                                   : name == windows_id + ".json") {
                loaded_.push_back(std::make_unique<Profile>(Profile::load(entry.path())));
            }
        }
    }
    std::vector<Profile*> found;
    for (const auto& profile : loaded_) {
        if (profile->windows_id() == windows_id) {
            found.push_back(profile.get());
        }
    }
    return found;
}

std::string Profiles::import_command(std::string_view file) const {
    return fmt::format("vesper profile import {}{}", file,
                       path_ == default_profiles ? ""
                                                 : (is_folder_ ? " --dir " : " --out ") + path_);
}

std::unique_ptr<GuestOs> find_os(Profiles& profiles, PhysicalMemory& memory,
                                 const std::vector<CpuState>& cpus) {
    if (cpus.empty() || !cpus[0].long_mode || !cpus[0].syscall_entry) {
        throw NotBooted("it is not running a 64-bit kernel; wait until it has booted");
    }
    const CpuState& cpu = cpus[0];
    if ((cpu.cr4 & cr4_five_levels) != 0) {
        throw Error("it uses five-level paging; turn that off, on Linux with `no5lvl`");
    }
    if (cpu.syscall_entry >= linux_image) {
        return open_linux(profiles, memory, cpu);
    }
    if (const auto found = nt::locate(memory, cpu)) {
        return open_windows(profiles, memory, *found);
    }
    throw NotBooted("its kernel is neither Linux nor Windows, as far as we can see");
}

std::unique_ptr<GuestOs> find_os(Profiles& profiles, PhysicalMemory& memory, Frames frames) {
    if (const auto found = nt::locate(memory, frames)) {
        return open_windows(profiles, memory, *found);
    }
    throw Error("no Windows kernel is in it; give a raw image of an x64 Windows guest's memory");
}

} // namespace vesper
