#pragma once

#include "image/image.hpp"

namespace vesper {

// A file that may be anything at all.
class ImageFile {
public:
    ImageFile(const FileReader& read, uint64_t size) : read_(read), size_(size) {}

    template <class T>
    std::optional<T> get(uint64_t offset) const {
        if (offset > size_ || size_ - offset < sizeof(T)) {
            return std::nullopt;
        }
        T value{};
        read_(offset, {reinterpret_cast<uint8_t*>(&value), sizeof value});
        return value;
    }

    // The pages that hold these bytes. Empty if they could not be mapped as they stand.
    std::optional<Segment> pages(uint64_t address, uint64_t offset, uint64_t size) const;

private:
    const FileReader& read_;
    uint64_t size_;
};

constexpr unsigned header_limit = 256;

std::optional<Image> read_elf(const ImageFile& file);
std::optional<Image> read_pe(const ImageFile& file);

} // namespace vesper
