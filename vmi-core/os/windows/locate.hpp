#pragma once

#include <string>

#include "xen/machine.hpp"

namespace vesper::nt {

// What can be learned of a Windows kernel before there is a profile of it.
struct Location {
    Gfn root; // One that maps all of the kernel.
    Va base;
    std::string id; // Of its PDB: GUID-AGE.
    Va idt;
};

std::optional<Location> locate(PhysicalMemory& memory, const CpuState& cpu);
std::optional<Location> locate(PhysicalMemory& memory, Frames frames);

} // namespace vesper::nt
