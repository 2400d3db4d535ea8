#ifndef HYPERVISOR_H
#define HYPERVISOR_H

#include <ntddk.h>

// Whether VMCALL is a Xen hypercall here. Anywhere else it could stop the machine.
BOOLEAN vmcall_reaches_xen(void);

#endif
