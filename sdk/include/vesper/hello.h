// How a driver in the guest's kernel offers vesperd a place for the agent's gate.
//
// A call is Xen's guest-request hypercall, from kernel mode: VMCALL with RAX = 34, RDI = 24 and
// RSI = 0. R8 holds VESPER_CALL_MAGIC, R9 the call, and R10 the address of the driver's gate page.
// The answer comes back in R8, which is unchanged if no vesperd is listening.
#ifndef VESPER_HELLO_H
#define VESPER_HELLO_H

#define VESPER_HYPERCALL 34         // __HYPERVISOR_hvm_op
#define VESPER_HYPERCALL_REQUEST 24 // HVMOP_guest_request_vm_event
#define VESPER_CALL_MAGIC 0x3152455053455600

// The page is executable, locked in memory, and never run or read by the driver. Repeating this
// call is harmless, and is how the driver finds a vesperd that started after it.
#define VESPER_CALL_HELLO 1
// No CPU enters the gate from now on, though some may still be inside it. Safe at any IRQL.
#define VESPER_CALL_DISARM 2
// Every CPU has taken an interrupt since the disarming, so the page is the driver's own again.
#define VESPER_CALL_GOODBYE 3

#define VESPER_CALL_DONE 1
#define VESPER_CALL_REFUSED 2

#endif
