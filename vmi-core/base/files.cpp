#include "base/files.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <memory>

#include <lzma.h>

#include "base/error.hpp"

namespace vesper {

std::string read_file(const std::string& path, size_t limit) {
    std::ifstream file(path, std::ios::binary);
    std::string content;
    std::array<char, 65536> chunk{};
    while (file.read(chunk.data(), chunk.size()).gcount() > 0) {
        content.append(chunk.data(), file.gcount());
        if (content.size() > limit) {
            throw Error("{}: larger than the limit of {} MiB", path, limit >> 20);
        }
    }
    if (!file.eof()) {
        throw Error("{}: cannot read it: {}", path, std::strerror(errno));
    }
    return content;
}

std::string unpack_xz(std::string_view packed, const std::string& origin, size_t limit) {
    // Only the pages that are written take memory.
    const std::unique_ptr<uint8_t[]> buffer(new uint8_t[limit]);
    uint64_t memory_limit = limit;
    size_t taken = 0;
    size_t size = 0;
    const lzma_ret result = lzma_stream_buffer_decode(
        &memory_limit, 0, nullptr, reinterpret_cast<const uint8_t*>(packed.data()), &taken,
        packed.size(), buffer.get(), &size, limit);
    if (result == LZMA_BUF_ERROR || result == LZMA_MEMLIMIT_ERROR) {
        throw Error("{}: it unpacks to more than the limit of {} MiB", origin, limit >> 20);
    }
    if (result != LZMA_OK) {
        throw Error("{}: it is truncated, damaged or not xz; copy it again", origin);
    }
    return {buffer.get(), buffer.get() + size};
}

void replace_file(const std::string& path, std::string_view content) {
    const std::string draft = path + ".new";
    std::ofstream file(draft, std::ios::binary);
    file << content;
    file.close();
    if (!file || std::rename(draft.c_str(), path.c_str()) != 0) {
        const int cause = errno;
        std::remove(draft.c_str());
        throw Error("{}: cannot write it: {}", path, std::strerror(cause));
    }
}

} // namespace vesper
