#ifndef HYPERVISOR_H
#define HYPERVISOR_H

#include <stdbool.h>

// Whether VMCALL is a Xen hypercall here. Anywhere else it could stop the machine.
bool vmcall_reaches_xen(void);

#endif
