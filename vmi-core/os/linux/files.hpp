#pragma once

#include "os/linux/kernel.hpp"
#include "os/system.hpp"

namespace vesper::lnx {

// `path` is a struct path.
std::string path_text(const Kernel& kernel, Va path);

File file_of_inode(const Kernel& kernel, Va inode);
// The vDSO is an ELF file that lives in the kernel's image.
File file_of_vdso(const Kernel& kernel, Va image);
bool is_vdso(const File& file);
// False for devices, and for the memory that memfd, shm_open and System V dress up as files.
bool is_ordinary_file(const Kernel& kernel, Va inode);

// These are System's calls of the same names.
std::vector<System::FilePage> resident(const Kernel& kernel, const File& file,
                                       Interval<uint64_t> pages);
std::optional<Gfn> frame_of_page(const Kernel& kernel, const File& file, uint64_t index);
System::Ownership ownership(const Kernel& kernel, Gfn frame);

} // namespace vesper::lnx
