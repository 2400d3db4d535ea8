#include "os/system.hpp"

#include <cstring>

#include "memory/virtual_memory.hpp"

namespace vesper {

ImageFile resident_file(const System& system, PhysicalMemory& memory, const File& file) {
    // Headers are read a few bytes at a time, mostly from one page.
    auto last = std::make_shared<System::FilePage>(System::FilePage{~uint64_t{0}, Gfn{}});
    const auto read = [&system, &memory, file, last](uint64_t offset, std::span<uint8_t> bytes) {
        while (!bytes.empty()) {
            if (const uint64_t index = offset / page_size; index != last->index) {
                const auto frame = system.frame_of_page(file, index);
                if (!frame) {
                    throw NotResident{offset};
                }
                *last = {index, *frame};
            }
            const size_t part = std::min(bytes.size(), page_size - offset % page_size);
            std::memcpy(bytes.data(), &page_at(memory, last->frame)[offset % page_size], part);
            offset += part;
            bytes = bytes.subspan(part);
        }
    };
    return {read, file.size, file.laid_out};
}

} // namespace vesper
