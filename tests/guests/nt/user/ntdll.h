// What ntdll.dll exports, and the structures that Windows' programs expect a process to have.
#pragma once

#include "../common/abi.h"
#include "../common/services.h"

#define EXPORT __attribute__((dllexport))
#ifdef BUILDING_NTDLL
#define NTDLL EXPORT
#else
#define NTDLL __attribute__((dllimport))
#endif

typedef struct {
    u32 size, initialised;
    u64 unused;
    Link lists[3];
} LoaderData;

typedef struct {
    u64 unused[2];
    u8* image;
    LoaderData* loader;
    ProcessParameters* parameters;
} Peb;

typedef struct {
    u64 unused[8], process_id, thread_id, unused_too[2];
    Peb* peb;
    u32 last_error;
} Teb;

static inline Teb* teb(void) {
    Teb* self;
    __asm__("mov %%gs:0x30, %0" : "=r"(self));
    return self;
}

// The kernel's definitions give the arguments.
#define DECLARE_SERVICE(name, count) NTDLL Status name();
SERVICES(DECLARE_SERVICE)

NTDLL Status LdrLoadDll(const u16* name, u8** base);
NTDLL Status LdrUnloadDll(u8* base);
NTDLL u8* LdrGetDllHandle(const u16* name);
NTDLL const u16* LdrGetDllFullName(const u8* base);
NTDLL void* LdrGetProcedureAddress(u8* base, const char* name);
NTDLL void* RtlAddVectoredExceptionHandler(u32 first, void* handler);
