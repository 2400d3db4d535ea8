// The standing offer of the gate page. It is repeated for as long as nothing holds it back.
#ifndef OFFER_H
#define OFFER_H

// Each reason is kept apart, so that waking cannot undo an unload, nor loading a sleep.
enum hold { HOLD_LOADING = 1, HOLD_ASLEEP = 2, HOLD_UNLOADING = 4 };

// The offer starts out held by HOLD_LOADING.
void offer_initialise(void);

// IRQL <= DISPATCH_LEVEL. Makes the offer at once if that was the last hold.
void offer_release(enum hold reason);

// IRQL <= DISPATCH_LEVEL. On return no CPU is in the gate, and none will enter it until a release.
void offer_withdraw(enum hold reason);

// For a bug check: any IRQL, and it waits for nothing. There is no way back.
void offer_abandon(void);

#endif
