#include <array>

#include "image/formats.hpp"

namespace vesper {
namespace {

constexpr uint16_t dos_magic = 0x5a4d;
constexpr uint64_t header_pointer = 0x3c;
constexpr uint32_t pe_magic = 0x4550;
constexpr uint16_t machine_x86 = 0x14c;
constexpr uint16_t machine_x64 = 0x8664;
constexpr uint32_t section_executes = 0x20000000;

struct FileHeader {
    uint32_t magic;
    uint16_t machine;
    uint16_t section_count;
    std::array<uint32_t, 3> unused;
    uint16_t optional_size;
    uint16_t characteristics;
};

struct SectionHeader {
    std::array<char, 8> name;
    uint32_t virtual_size;
    uint32_t address;
    uint32_t raw_size;
    uint32_t raw_offset;
    std::array<uint32_t, 3> unused;
    uint32_t characteristics;
};

} // namespace

std::optional<Image> read_pe(const ImageFile& file) {
    const auto at = file.get<uint32_t>(header_pointer);
    const auto header =
        at && file.get<uint16_t>(0) == dos_magic ? file.get<FileHeader>(*at) : std::nullopt;
    if (!header || header->magic != pe_magic || header->section_count > header_limit ||
        (header->machine != machine_x64 && header->machine != machine_x86)) {
        return std::nullopt;
    }
    Image image;
    const uint64_t table = *at + sizeof(FileHeader) + header->optional_size;
    for (unsigned i = 0; i < header->section_count; i++) {
        const auto section = file.get<SectionHeader>(table + i * sizeof(SectionHeader));
        if (!section) {
            return std::nullopt;
        }
        if ((section->characteristics & section_executes) != 0) {
            if (const auto code =
                    file.pages(section->address, section->raw_offset, section->raw_size)) {
                image.code.push_back(*code);
            }
        }
    }
    return image;
}

} // namespace vesper
