// vesper.sys lends vesperd one page of kernel address space for the agent's gate, and takes
// it back whenever Windows is about to stop running normally. It holds none of the agent's code,
// and has no device, so no program can talk to it.
#include "hypervisor.h"
#include "machine.h"
#include "offer.h"

#include <ntddk.h>

DRIVER_INITIALIZE DriverEntry;

static MDL* gate_lock;
static void* power_registration;
static KBUGCHECK_CALLBACK_RECORD bug_check_record;

static NTSTATUS lock_gate(void) {
    gate_lock = IoAllocateMdl((void*)gate_page, PAGE_SIZE, FALSE, FALSE, NULL);
    if (!gate_lock) {
        return STATUS_INSUFFICIENT_RESOURCES;
    }
    // Non-paged memory may still be moved, and vesperd knows the page by its frame. Probing
    // raises no exception here: the page is resident and readable.
    MmProbeAndLockPages(gate_lock, KernelMode, IoReadAccess);
    return STATUS_SUCCESS;
}

static void unlock_gate(void) {
    MmUnlockPages(gate_lock);
    IoFreeMdl(gate_lock);
    gate_lock = NULL;
}

// A hibernated kernel, fast startup's included, wakes in a new domain that has no agent.
static void NTAPI on_power(void* context, void* event, void* working) {
    UNREFERENCED_PARAMETER(context);
    if ((ULONG_PTR)event != PO_CB_SYSTEM_STATE_LOCK) {
        return;
    }
    if (working) {
        offer_release(HOLD_ASLEEP);
    } else {
        offer_withdraw(HOLD_ASLEEP);
    }
}

static NTSTATUS watch_power(void) {
    static UNICODE_STRING name = RTL_CONSTANT_STRING(L"\\Callback\\PowerState");
    OBJECT_ATTRIBUTES attributes;
    InitializeObjectAttributes(&attributes, &name, OBJ_CASE_INSENSITIVE, NULL, NULL);
    PCALLBACK_OBJECT callback = NULL;
    const NTSTATUS status = ExCreateCallback(&callback, &attributes, FALSE, TRUE);
    if (!NT_SUCCESS(status)) {
        return status;
    }
    // The registration keeps a reference of its own.
    power_registration = ExRegisterCallback(callback, on_power, NULL);
    ObDereferenceObject(callback);
    return power_registration ? STATUS_SUCCESS : STATUS_INSUFFICIENT_RESOURCES;
}

static void NTAPI on_bug_check(void* buffer, ULONG length) {
    UNREFERENCED_PARAMETER(buffer);
    UNREFERENCED_PARAMETER(length);
    offer_abandon();
}

static NTSTATUS watch_bug_checks(void) {
    KeInitializeCallbackRecord((&bug_check_record)); // mingw's macro lacks the parentheses.
    return KeRegisterBugCheckCallback(&bug_check_record, on_bug_check, NULL, 0, (UCHAR*)"vesper")
               ? STATUS_SUCCESS
               : STATUS_UNSUCCESSFUL;
}

// The page is offered last, once every way of taking it back is in place.
static NTSTATUS start(void) {
    offer_initialise();
    NTSTATUS status = lock_gate();
    if (!NT_SUCCESS(status)) {
        return status;
    }
    status = watch_power();
    if (NT_SUCCESS(status)) {
        status = watch_bug_checks();
        if (NT_SUCCESS(status)) {
            offer_release(HOLD_LOADING);
            return status;
        }
        ExUnregisterCallback(power_registration);
    }
    unlock_gate();
    return status;
}

static void stop(void) {
    offer_withdraw(HOLD_UNLOADING);
    KeDeregisterBugCheckCallback(&bug_check_record);
    ExUnregisterCallback(power_registration);
    // A late DPC says nothing, but its code is about to be unmapped.
    KeFlushQueuedDpcs();
    unlock_gate();
}

static void NTAPI unload(DRIVER_OBJECT* driver) {
    UNREFERENCED_PARAMETER(driver);
    if (gate_lock) {
        stop();
    }
    DbgPrint("vesper: unloaded\n");
}

NTSTATUS NTAPI DriverEntry(DRIVER_OBJECT* driver, UNICODE_STRING* registry_path) {
    UNREFERENCED_PARAMETER(registry_path);
    driver->DriverUnload = unload;
    // Success, so that one disk image boots without errors on any machine.
    if (!vmcall_reaches_xen()) {
        DbgPrint("vesper: no appliance: this is not Xen on an Intel CPU\n");
        return STATUS_SUCCESS;
    }
    const NTSTATUS status = start();
    if (!NT_SUCCESS(status)) {
        DbgPrint("vesper: cannot start: status 0x%08lx\n", status);
    }
    return status;
}
