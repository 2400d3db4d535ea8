// Runs the driver's own object files as a program, on a fake CPU and a fake kernel that print what
// the driver does to them, one line each.
#ifndef RIG_H
#define RIG_H

#include <ntddk.h>
#include <stdbool.h>

// rig_cpu.c, in place of machine.S
void set_leaf(unsigned leaf, unsigned ebx, unsigned ecx, unsigned edx);
extern ULONGLONG appliance_answer;

// rig_kernel.c
struct kernel {
    const char* failing;     // The name of a function that is to fail.
    bool hasty_timer;        // The DPC runs at every chance, as if it were always queued.
    bool sleeps_during_load; // Sleep begins as soon as the driver listens for it.
    KDPC* dpc;
    PCALLBACK_FUNCTION on_power;
    PKBUGCHECK_CALLBACK_ROUTINE on_bug_check;
};
extern struct kernel kernel;

// Prints a step, after which another CPU has its turn.
void trace(const char* step);
// Whether or not the timer is set, since a DPC can outlast its cancelling.
void run_dpc(void);
void notify_power(ULONG_PTR event, ULONG_PTR value);

#endif
