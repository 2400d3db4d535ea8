#include "base/files.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>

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
