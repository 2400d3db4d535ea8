// ELF and PE files, which any user of a guest can make.
#include "model/model.hpp"
#include "os/windows/loader.hpp"
#include "target.hpp"

namespace vesper::fuzz {
namespace {

// The file repeats its bytes, so that a short input can hold long tables.
constexpr uint64_t file_size = 1 << 20;
constexpr uint64_t read_limit = 1 << 23;
// Most inputs lose a page after this many reads, as a guest's file may. That keeps them quick.
constexpr uint64_t usual_reads = 2000;

void with_file(Input& input, void (*parse)(const ImageFile&)) {
    const bool laid_out = input.below(2) != 0;
    const std::string_view bytes = input.rest();
    const bool patient = std::hash<std::string_view>{}(bytes) % 512 == 0;
    uint64_t reads = 0;
    const auto read = [&](uint64_t offset, std::span<uint8_t> to) {
        require(offset <= file_size && to.size() <= file_size - offset,
                "reads are within the file");
        require(++reads < read_limit, "reading ends in good time");
        if (reads > usual_reads && !patient) {
            throw NotResident{offset};
        }
        for (uint8_t& byte : to) {
            byte = bytes[offset++ % bytes.size()];
        }
    };
    try {
        parse({read, bytes.empty() ? 0 : file_size, laid_out});
    } catch (const NotResident&) { // NOLINT(bugprone-empty-catch)
    }
}

void check_image(const ImageFile& file) {
    for (const uint64_t address : {0x1010, 0x2001}) {
        export_at(file, address);
        import_at(file, address);
    }
    Image image = read_image(file).value_or(Image{});
    if (image.imports) {
        image.code.push_back(*image.imports);
    }
    for (const Segment& segment : image.code) {
        require((segment.address | segment.offset | segment.size) % page_size == 0 &&
                    segment.offset < file_size && segment.size <= file_size - segment.offset,
                "segments are whole pages of the file");
    }
}

void check_pe(const ImageFile& file) {
    check_image(file);
    const auto pe = PeFile::open(file);
    if (!pe) {
        return;
    }
    pe->pdb();
    const nt::FieldReader read = [](Interval<uint64_t> field) {
        require(field.size() <= sizeof(uint64_t), "a field fits in a word");
        return tiny_pe_base + 16;
    };
    for (const uint64_t address : {0x1010, 0x1021, 0x2001, 0x2800}) {
        nt::awaits_loader(*pe, Va{2 * tiny_pe_base}, address, read);
    }
    pe->exports();
    pe->imports();
}

const Target elf_target(
    "elf", [](Input& input) { with_file(input, check_image); },
    [] {
        return Seeds{'\0' + tiny_elf(page_size), '\0' + tiny_elf(page_size, false)};
    });

const Target pe_target(
    "pe", [](Input& input) { with_file(input, check_pe); },
    [] {
        return Seeds{'\0' + tiny_pe("a.pdb"), '\1' + tiny_pe("a.pdb"),
                     '\1' + tiny_pe("a.pdb", false)};
    });

} // namespace
} // namespace vesper::fuzz
