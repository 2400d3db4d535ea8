#include "offer.h"

#include "machine.h"

#include <ntddk.h>
#include <vesper/hello.h>

enum { PERIOD_MS = 2000, TICKS_PER_MS = 10000 };

static KTIMER timer;
static KDPC timer_dpc;
static volatile BOOLEAN abandoned;

// Guards what follows, and is held across each HELLO. Cancelling the timer is not enough to keep a
// HELLO from following a DISARM, as its DPC may already be queued or running.
static KSPIN_LOCK lock;
static unsigned holds;
static ULONGLONG last_answer;

static const char* describe(ULONGLONG answer) {
    switch (answer) {
    case VESPER_CALL_DONE:
        return "the appliance took the gate page";
    case VESPER_CALL_REFUSED:
        return "the appliance refused the gate page";
    default:
        return "no appliance answers";
    }
}

// The caller holds the lock.
static void say_hello(void) {
    if (holds != 0 || abandoned) {
        return;
    }
    const ULONGLONG answer = call_appliance(VESPER_CALL_HELLO, gate_page);
    if (answer != last_answer) {
        last_answer = answer;
        DbgPrint("vesper: %s\n", describe(answer));
    }
}

static void NTAPI on_timer(KDPC* dpc, void* context, void* first, void* second) {
    UNREFERENCED_PARAMETER(dpc);
    UNREFERENCED_PARAMETER(context);
    UNREFERENCED_PARAMETER(first);
    UNREFERENCED_PARAMETER(second);
    const KIRQL irql = KeAcquireSpinLockRaiseToDpc(&lock);
    say_hello();
    KeReleaseSpinLock(&lock, irql);
}

// The gate runs with interrupts off, so a CPU that gets here has left it.
static ULONG_PTR NTAPI on_interrupt(ULONG_PTR argument) {
    return argument;
}

void offer_initialise(void) {
    holds = HOLD_LOADING;
    KeInitializeTimer(&timer);
    KeInitializeDpc(&timer_dpc, on_timer, NULL);
}

void offer_release(enum hold reason) {
    const KIRQL irql = KeAcquireSpinLockRaiseToDpc(&lock);
    holds &= ~(unsigned)reason;
    if (holds == 0) {
        LARGE_INTEGER from_now;
        from_now.QuadPart = -(LONGLONG)PERIOD_MS * TICKS_PER_MS;
        KeSetTimerEx(&timer, from_now, PERIOD_MS, &timer_dpc);
        say_hello();
    }
    KeReleaseSpinLock(&lock, irql);
}

void offer_withdraw(enum hold reason) {
    const KIRQL irql = KeAcquireSpinLockRaiseToDpc(&lock);
    holds |= (unsigned)reason;
    last_answer = 0;
    KeCancelTimer(&timer);
    KeReleaseSpinLock(&lock, irql);

    // Even if another hold came first: its caller may not have finished these steps yet.
    call_appliance(VESPER_CALL_DISARM, gate_page);
    KeIpiGenericCall(on_interrupt, 0);
    call_appliance(VESPER_CALL_GOODBYE, gate_page);
}

// The other CPUs are frozen, perhaps holding the lock, perhaps inside the gate. So this takes no
// lock, and cannot promise what GOODBYE does.
void offer_abandon(void) {
    abandoned = TRUE;
    call_appliance(VESPER_CALL_DISARM, gate_page);
}
