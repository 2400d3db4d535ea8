#include "xen/memory_file.hpp"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.hpp"

namespace vesper {

MemoryFile::MemoryFile(const std::string& path) {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    const off_t size = file < 0 ? -1 : lseek(file, 0, SEEK_END);
    const size_t count = size < 0 ? 0 : size / page_size;
    void* first =
        count == 0 ? MAP_FAILED : mmap(nullptr, count * page_size, PROT_READ, MAP_PRIVATE, file, 0);
    const int cause = errno;
    close(file);
    if (first == MAP_FAILED) {
        throw Error("{}: cannot read it: {}", path,
                    size >= 0 && count == 0 ? "it is smaller than a page" : std::strerror(cause));
    }
    pages_ = {static_cast<Page*>(first), Unmap{count}};
}

} // namespace vesper
