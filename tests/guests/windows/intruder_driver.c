// A driver that runs one route as it loads. The lab writes the request into its file.
#include "../intruder/intruder.h"

#include <ntddk.h>

static struct request request = {.route = "the lab's request"};

word* table_at(word physical) {
    return MmGetVirtualForPhysical((PHYSICAL_ADDRESS){.QuadPart = (LONGLONG)physical});
}

static void NTAPI unload(DRIVER_OBJECT* driver) {
    UNREFERENCED_PARAMETER(driver);
}

NTSTATUS NTAPI DriverEntry(DRIVER_OBJECT* driver, UNICODE_STRING* registry_path) {
    UNREFERENCED_PARAMETER(registry_path);
    driver->DriverUnload = unload;
    if (!run_in_kernel(&request)) {
        return STATUS_INVALID_PARAMETER;
    }
    DbgPrint("%llx %llx\n", request.fault, request.value);
    return STATUS_SUCCESS;
}
