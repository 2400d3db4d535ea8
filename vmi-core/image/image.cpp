#include "base/limits.hpp"
#include "image/formats.hpp"

namespace vesper {
namespace {

// We keep eight bytes for each page of code in each process.
constexpr uint64_t code_limit = uint64_t{2} << 30;

} // namespace

std::optional<Segment> ImageFile::pages(uint64_t address, uint64_t offset, uint64_t size) const {
    const uint64_t lead = offset % page_size;
    if (size == 0 || offset >= size_ || address % page_size != lead ||
        address >= user_range.end.value) {
        return std::nullopt;
    }
    if (size > code_limit) {
        count_limit("module_code");
        return std::nullopt;
    }
    return Segment{address - lead, offset - lead,
                   pages_for(lead + std::min(size, size_ - offset)) * page_size};
}

std::optional<Image> read_image(const ImageFile& file) {
    std::optional<Image> image = read_elf(file);
    if (!image) {
        image = read_pe(file);
    }
    uint64_t code = 0;
    for (const Segment& segment : image ? image->code : std::vector<Segment>{}) {
        code += segment.size;
    }
    if (code > code_limit) {
        count_limit("module_code");
    }
    return code > 0 && code <= code_limit ? image : std::nullopt;
}

} // namespace vesper
