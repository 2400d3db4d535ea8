#include "rig.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// Defines the import slot that the driver calls a function through, and checks the fake's type.
#define FAKE(result, name, ...)                                                                    \
    static result fake_##name(__VA_ARGS__);                                                        \
    __typeof__(&(name)) const slot_##name __asm__("__imp_" #name) = fake_##name;                   \
    static result fake_##name(__VA_ARGS__)

struct kernel kernel = {.failing = ""};
static bool locked;

void run_dpc(void) {
    static bool running;
    if (kernel.dpc && !locked && !running) {
        running = true;
        kernel.dpc->DeferredRoutine(kernel.dpc, kernel.dpc->DeferredContext, NULL, NULL);
        running = false;
    }
}

void trace(const char* step) {
    puts(step);
    if (kernel.hasty_timer) {
        run_dpc();
    }
}

void notify_power(ULONG_PTR event, ULONG_PTR value) {
    if (kernel.on_power) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): Windows passes numbers in these pointers.
        kernel.on_power(NULL, (void*)event, (void*)value);
    }
}

static bool attempt(const char* function) {
    if (strcmp(function, kernel.failing) == 0) {
        return false;
    }
    trace(function);
    return true;
}

// A fake ignores most of what it is given.
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

// The one function that the headers do not declare as an import.
ULONG DbgPrint(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    return 0;
}

FAKE(MDL*, IoAllocateMdl, void* address, ULONG length, BOOLEAN secondary, BOOLEAN charge,
     IRP* irp) {
    static MDL mdl;
    return attempt("IoAllocateMdl") ? &mdl : NULL;
}

FAKE(void, IoFreeMdl, MDL* mdl) {
    trace("IoFreeMdl");
}

FAKE(void, MmProbeAndLockPages, MDL* mdl, KPROCESSOR_MODE mode, LOCK_OPERATION operation) {
    trace(operation == IoReadAccess ? "MmProbeAndLockPages" : "write to code");
}

FAKE(void, MmUnlockPages, MDL* mdl) {
    trace("MmUnlockPages");
}

FAKE(void, KeInitializeTimer, KTIMER* timer) {}

FAKE(void, KeInitializeDpc, KDPC* dpc, PKDEFERRED_ROUTINE routine, void* context) {
    dpc->DeferredRoutine = routine;
    dpc->DeferredContext = context;
}

FAKE(BOOLEAN, KeSetTimerEx, KTIMER* timer, LARGE_INTEGER due, LONG period, KDPC* dpc) {
    kernel.dpc = dpc;
    printf("KeSetTimerEx %ld %ld\n", (LONG)due.QuadPart, period);
    return FALSE;
}

FAKE(BOOLEAN, KeCancelTimer, KTIMER* timer) {
    trace("KeCancelTimer");
    return TRUE;
}

FAKE(void, KeFlushQueuedDpcs, void) {
    trace("KeFlushQueuedDpcs");
    kernel.dpc = NULL;
}

FAKE(ULONG_PTR, KeIpiGenericCall, PKIPI_BROADCAST_WORKER worker, ULONG_PTR context) {
    trace("KeIpiGenericCall");
    return worker(context);
}

FAKE(KIRQL, KeAcquireSpinLockRaiseToDpc, KSPIN_LOCK* lock) {
    if (locked) {
        trace("deadlock");
    }
    locked = true;
    return PASSIVE_LEVEL;
}

FAKE(void, KeReleaseSpinLock, KSPIN_LOCK* lock, KIRQL irql) {
    locked = false;
}

FAKE(BOOLEAN, KeRegisterBugCheckCallback, KBUGCHECK_CALLBACK_RECORD* record,
     PKBUGCHECK_CALLBACK_ROUTINE routine, void* buffer, ULONG length, UCHAR* component) {
    kernel.on_bug_check = attempt("KeRegisterBugCheckCallback") ? routine : NULL;
    return kernel.on_bug_check != NULL;
}

FAKE(BOOLEAN, KeDeregisterBugCheckCallback, KBUGCHECK_CALLBACK_RECORD* record) {
    trace("KeDeregisterBugCheckCallback");
    kernel.on_bug_check = NULL;
    return TRUE;
}

FAKE(NTSTATUS, ExCreateCallback, PCALLBACK_OBJECT* object, OBJECT_ATTRIBUTES* attributes,
     BOOLEAN create, BOOLEAN shared) {
    const bool exists = wcscmp(attributes->ObjectName->Buffer, L"\\Callback\\PowerState") == 0;
    return exists && attempt("ExCreateCallback") ? STATUS_SUCCESS : STATUS_OBJECT_NAME_NOT_FOUND;
}

FAKE(LONG_PTR, ObfDereferenceObject, void* object) {
    trace("ObfDereferenceObject");
    return 0;
}

FAKE(void*, ExRegisterCallback, PCALLBACK_OBJECT object, PCALLBACK_FUNCTION routine,
     void* context) {
    if (!attempt("ExRegisterCallback")) {
        return NULL;
    }
    kernel.on_power = routine;
    if (kernel.sleeps_during_load) {
        notify_power(PO_CB_SYSTEM_STATE_LOCK, FALSE);
    }
    return &kernel;
}

// Windows lets a notification that is under way finish first. Waking is the worst that can come.
FAKE(void, ExUnregisterCallback, void* registration) {
    notify_power(PO_CB_SYSTEM_STATE_LOCK, TRUE);
    trace("ExUnregisterCallback");
    kernel.on_power = NULL;
}

// NOLINTEND(misc-unused-parameters)
