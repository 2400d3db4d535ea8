#include "process.h"

void* object_create(Kind kind, size_t nt_size, size_t size, const char tag[4],
                    void (*destroy)(Object*)) {
    size_t body_offset = FIELD("_OBJECT_HEADER.Body")->offset;
    u8* header = pool_allocate(body_offset + ROUND_UP(nt_size, 16) + size, tag);
    SET(header, "_OBJECT_HEADER.PointerCount", 1);
    Object* object = object_after(header + body_offset, nt_size);
    *object =
        (Object){.kind = kind, .references = 1, .nt = header + body_offset, .destroy = destroy};
    return object;
}

void object_release(Object* object) {
    if (--object->references)
        return;
    object->destroy(object);
    pool_free((u8*)object->nt - FIELD("_OBJECT_HEADER.Body")->offset);
}

static Object** slot_of(Handle handle) {
    Process* process = current->owner;
    return handle % 4 || handle / 4 >= COUNT(process->handles) || !process->handles[handle / 4]
               ? NULL
               : &process->handles[handle / 4];
}

Status handle_open(Object* object, Handle* handle) {
    Process* process = current->owner;
    for (unsigned slot = 4; slot < COUNT(process->handles); slot++) // Standard handles come first.
        if (!process->handles[slot]) {
            process->handles[slot] = object;
            object->references++;
            *handle = (Handle)slot * 4;
            return STATUS_SUCCESS;
        }
    return STATUS_NO_MEMORY;
}

static Object* any_object(Handle handle) {
    if (handle == CURRENT_PROCESS)
        return &current->owner->object;
    if (handle == CURRENT_THREAD)
        return &current->object;
    return slot_of(handle) ? *slot_of(handle) : NULL;
}

void* handle_object(Handle handle, Kind kind) {
    Object* object = any_object(handle);
    return object && object->kind == kind ? object : NULL;
}

Status NtClose(Handle handle) {
    Object** slot = slot_of(handle);
    if (!slot)
        return STATUS_INVALID_HANDLE;
    Object* object = *slot;
    *slot = NULL;
    object_release(object);
    return STATUS_SUCCESS;
}

static u64 deadline_after(u32 milliseconds) {
    return milliseconds == INFINITE ? NEVER
                                    : ticks + ROUND_UP((u64)milliseconds, TICK_MS) / TICK_MS;
}

Status NtWaitForSingleObject(Handle handle, u32 milliseconds) {
    Object* object = any_object(handle);
    if (!object)
        return STATUS_INVALID_HANDLE;
    object->references++;
    u64 deadline = deadline_after(milliseconds);
    while (!object->signalled && ticks < deadline && !current->terminating)
        block(deadline);
    Status status = object->signalled ? STATUS_SUCCESS : STATUS_TIMEOUT;
    object_release(object);
    return status;
}

Status NtDelayExecution(bool alertable, u32 milliseconds) {
    u64 deadline = deadline_after(milliseconds);
    do {
        if (alertable && user_deliver_apc(STATUS_USER_APC))
            return STATUS_USER_APC;
        block(deadline);
    } while (ticks < deadline && !current->terminating);
    return STATUS_SUCCESS;
}
