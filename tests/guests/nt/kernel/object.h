// Counted objects, handles to them, and the namespace that names the volume.
#pragma once

#include "kernel.h"

typedef enum { OBJECT_PROCESS, OBJECT_THREAD, OBJECT_SECTION } Kind;

// Begins each of our own structures, which lie straight after Windows' body of the same object.
typedef struct Object {
    Kind kind;
    u32 references;
    bool signalled;
    void* nt;
    void (*destroy)(struct Object*);
} Object;

static inline void* object_after(void* nt, size_t nt_size) {
    return (u8*)nt + ROUND_UP(nt_size, 16);
}

void* object_create(Kind kind, size_t nt_size, size_t size, const char tag[4],
                    void (*destroy)(Object*));
void object_release(Object* object);

// The handle takes a reference of its own.
Status handle_open(Object* object, Handle* handle);
// Null unless the handle is open and of that kind. No reference is taken.
void* handle_object(Handle handle, Kind kind);

// namespace.c
extern u16 volume_name[32];
void namespace_init(void);
void* file_object_create(const u16* path);
