#include "os/windows/users.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "os/guest_os.hpp"
#include "os/windows/tasks.hpp"

namespace vesper::nt {
namespace {

constexpr auto administrators_folders = std::to_array<std::string_view>({
    R"(C:\WINDOWS\)",
    R"(C:\PROGRAM FILES\)",
    R"(C:\PROGRAM FILES (X86)\)",
    R"(C:\PROGRAMDATA\MICROSOFT\WINDOWS DEFENDER\PLATFORM\)",
});

// Within C:\Windows, and within its System32 and SysWOW64.
constexpr auto open_folders = std::to_array<std::string_view>({
    R"(COM\DMP\)",
    R"(DEBUG\WIA\)",
    R"(FXSTMP\)",
    R"(MICROSOFT\CRYPTO\RSA\MACHINEKEYS\)",
    R"(PLA\)",
    R"(REGISTRATION\CRMLOG\)",
    R"(SERVICEPROFILES\)",
    R"(SPOOL\DRIVERS\COLOR\)",
    R"(SPOOL\PRINTERS\)",
    R"(SPOOL\SERVERS\)",
    R"(TASKS\)",
    R"(TASKS_MIGRATED\)",
    R"(TEMP\)",
    R"(TRACING\)",
});

} // namespace

// The first of a token's SIDs is its user's.
std::string user_of(const Kernel& kernel, SpaceId space) {
    struct Sid {
        uint8_t revision, count;
        std::array<uint8_t, 6> authority;
    };
    constexpr uint8_t part_limit = 15;
    const auto& at = kernel.layout.details;
    if (!at) {
        return {};
    }
    try {
        const Va token = referent(kernel, process_of(space) + at->process_token);
        const Va place = kernel.pointer(kernel.pointer(token + at->token_user));
        const auto sid = kernel.read<Sid>(place);
        std::string text = fmt::format("S-{}-{}", sid.revision, sid.authority.back());
        for (size_t i = 0; i < std::min(sid.count, part_limit); i++) {
            text += fmt::format("-{}", kernel.read<uint32_t>(place + sizeof sid + 4 * i));
        }
        return text;
    } catch (const GuestFault&) {
        return {};
    }
}

std::string command_line_of(const Kernel& kernel, SpaceId space) {
    const Layout& at = kernel.layout;
    if (!at.details) {
        return {};
    }
    try {
        const Gfn root = frame_in(kernel.read<uint64_t>(process_of(space) + at.process_root));
        const Va peb = kernel.pointer(process_of(space) + at.details->process_peb);
        const Va string =
            kernel.read<Va>(peb + at.details->peb_parameters, root) + at.details->command_line;
        const size_t length = kernel.read<uint16_t>(string + at.text_length, root) / 2;
        std::u16string text(std::min(length, command_line_limit), u'\0');
        kernel.read(kernel.read<Va>(string + at.text_buffer, root),
                    {reinterpret_cast<uint8_t*>(text.data()), 2 * text.size()}, root);
        if (text.size() < length) { // Part of a secret might not be known for one.
            text.resize(text.rfind(u' ') + 1);
            text += u"...";
        }
        return to_utf8(text);
    } catch (const GuestFault&) {
        return {};
    }
}

bool is_user_writable(std::string_view path) {
    const std::string upper = upper_case(path);
    std::string_view rest = upper;
    const auto starts_with = [&](std::string_view folder) { return rest.starts_with(folder); };
    // A user who may write a folder can also give it an alternate data stream.
    if (std::ranges::none_of(administrators_folders, starts_with) ||
        rest.find(':', 2) != rest.npos) {
        return true;
    }
    for (const std::string_view above : {R"(C:\WINDOWS\)", R"(SYSTEM32\)", R"(SYSWOW64\)"}) {
        rest.remove_prefix(starts_with(above) ? above.size() : 0);
    }
    return std::ranges::any_of(open_folders, starts_with);
}

} // namespace vesper::nt
