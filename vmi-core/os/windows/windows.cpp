#include "os/windows/windows.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "os/windows/loader.hpp"
#include "os/windows/vads.hpp"
#include "os/windows/ve_vector.hpp"

namespace vesper::nt {

void Windows::install(Breakpoints& breakpoints, OsEvents& events) {
    probes_.emplace(kernel_, paths_, breakpoints, events);
}

std::vector<ProcessInfo> Windows::processes() const {
    const Layout& at = kernel_.layout;
    constexpr size_t listed_limit = 1 << 16;
    std::vector<ProcessInfo> all;
    for (const Va process : kernel_.members(kernel_.symbol(at.process_list), at.process_link,
                                            "tasks", listed_limit, "processes")) {
        // One that has ended stays listed for as long as anyone has a handle to it.
        if (kernel_.bits(process, at.process_cleaned) == 0 &&
            !(probes_ && probes_->has_ended(SpaceId{process.value}))) {
            all.push_back(describe(SpaceId{process.value}));
        }
    }
    return all;
}

ProcessInfo Windows::describe(SpaceId space) const {
    return nt::describe(kernel_, paths_, space);
}

ProcessInfo Windows::current(const Event& event) const {
    return describe(current_space(event));
}

SpaceId Windows::current_space(const Event& event) const {
    return owner_of(kernel_, current_thread(kernel_, event));
}

// Windows adds a shared page of its own to the end of an image, for Control Flow Guard.
bool Windows::is_os_code(const Region& region, Va address, Gfn frame) const {
    return region.backing != Region::Backing::anonymous && region.file.laid_out &&
           region.offset_of(address) >= region.file.size &&
           ownership(frame) == Ownership::not_private;
}

bool Windows::is_c_library(std::string_view path) const {
    const std::string name = upper_case(path.substr(path.find_last_of("/\\") + 1));
    return std::ranges::any_of(std::array{"NTDLL.DLL", "UCRTBASE.DLL", "MSVCR", "VCRUNTIME"},
                               [&](const char* start) { return name.starts_with(start); });
}

// A stack is one VAD, whatever is done to the protection of its pages.
bool Windows::is_stack(const Event& event, SpaceId space, Va address) const {
    const auto found = regions(space, {address, address + 1});
    const auto within = [&](Va place) { return !found.empty() && found[0].range.contains(place); };
    return within(Va{event.registers.gpr[rsp]} - 1) ||
           std::ranges::any_of(threads_of(kernel_, space), [&](Va thread) {
               return std::ranges::any_of(stack_addresses(kernel_, space, thread), within);
           });
}

bool Windows::is_loading(const Event& event, SpaceId space, const File& file, Va base, Va address,
                         std::string_view writer) const {
    // WoW64 links a 32-bit process to its own 64-bit side by patching the system's DLLs.
    if (probes_.value().is_setting_up(event, space) ||
        is_system_file(writer, R"(SYSTEM32\WOW64.DLL)")) {
        return true;
    }
    const FieldReader read = [&](Interval<uint64_t> field) {
        uint64_t value = 0;
        kernel_.read(base + field.begin, {reinterpret_cast<uint8_t*>(&value), field.size()},
                     frame_in(event.cr3));
        return value;
    };
    try {
        const auto image = is_loader(writer)
                               ? PeFile::open(resident_file(*this, kernel_.physical, file))
                               : std::nullopt;
        return image && awaits_loader(*image, base, address - base, read);
    } catch (const NotResident&) {
        return false; // The loader has just read all that we need, so this is not the loader.
    }
}

std::vector<Region> Windows::regions(SpaceId space, Range range) const {
    return nt::regions(kernel_, process_of(space), range);
}

std::vector<std::string> Windows::paths_of(const Region& region) const {
    try {
        return {paths_.of_file(Va{region.name_handle})};
    } catch (const GuestFault&) {
        return {};
    }
}

std::vector<GuestOs::FilePage> Windows::resident(const File& file, Interval<uint64_t> pages) const {
    return nt::resident(kernel_, file, pages);
}

std::optional<Gfn> Windows::frame_of_page(const File& file, uint64_t index) const {
    const auto pages = resident(file, {index, index + 1});
    return pages.empty() || is_being_read(kernel_, pages[0].frame) ? std::nullopt
                                                                   : std::optional(pages[0].frame);
}

GuestOs::Ownership Windows::ownership(Gfn frame) const {
    return nt::ownership(kernel_, frame);
}

GateSite Windows::gate_site(Va offered) const {
    return nt::gate_site(kernel_, offered);
}

std::unique_ptr<GuestOs::VeVector>
Windows::install_ve_vector(const GateSite& site, const GateCode& gate, Breakpoints& breakpoints) {
    return std::make_unique<nt::VeVector>(kernel_, breakpoints, site, gate);
}

} // namespace vesper::nt
