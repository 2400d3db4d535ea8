// PE32+ images, once they are laid out in memory.
#pragma once

#include "abi.h"

enum { PE_EXPORTS, PE_IMPORTS, PE_RELOCATIONS = 5 };
#define PE_DLL 0x2000
#define PE_DYNAMIC_BASE 0x40
#define PE_SECTION_EXECUTE 0x20000000u
#define PE_SECTION_WRITE 0x80000000u

typedef struct {
    u32 rva, size;
} PeDirectory;

typedef struct {
    u32 signature;
    u16 machine, section_count;
    u32 time, symbols, symbol_count;
    u16 optional_size, characteristics;
    u16 magic, linker;
    u32 sizes[3], entry, code;
    u64 base;
    u32 section_alignment, file_alignment, versions[4], image_size, headers_size, checksum;
    u16 subsystem, dll_characteristics;
    u64 stack_reserve, stack_commit, heap[2];
    u32 loader_flags, directory_count;
    PeDirectory directories[16];
} PeHeader;

typedef struct {
    char name[8];
    u32 size, rva, file_size, file_offset, unused[3], characteristics;
} PeSection;

typedef struct {
    u32 names, time, forwarder, dll, slots;
} PeImport;

static inline PeHeader* pe_header(const u8* image) {
    return (PeHeader*)(image + *(const u32*)(image + 0x3c));
}

static inline PeSection* pe_sections(const PeHeader* header) {
    return (PeSection*)((u8*)&header->magic + header->optional_size);
}

// Whether the file's headers are those of an x64 image whose sections all fit.
bool pe_valid(const u8* file, size_t size);
// `image` is zeroed, and as large as the header says.
void pe_lay_out(const u8* file, u8* image);
void pe_relocate(u8* image, u64 distance);
// A name below 0x10000 is an ordinal. Returns 0 if there is no such export.
u32 pe_export(const u8* image, const char* name);
// The first of a list that ends with a descriptor whose `dll` is 0.
const PeImport* pe_imports(const u8* image);
size_t pe_import_count(const u8* image, const PeImport* import);
const char* pe_import_name(const u8* image, const PeImport* import, size_t index);
