// What machine.S provides: the parts of the driver that C cannot express.
#ifndef MACHINE_H
#define MACHINE_H

struct cpuid {
    unsigned eax, ebx, ecx, edx;
};

// A whole page of code that the driver never runs. vesperd shows the gate in its place.
extern const unsigned char gate_page[];

void read_cpuid(unsigned leaf, struct cpuid* result);

// Makes one of the calls of <vesper/hello.h>, at any IRQL, and returns the answer. The instruction
// faults, or means something else, unless vmcall_reaches_xen().
unsigned long long call_appliance(unsigned long long call, const void* page);

#endif
