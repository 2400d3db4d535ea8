// Which neighbouring parts of a frame are merged.
//
// Each alias that is written costs a log event in every interval, which buys nothing if the parts
// always change together. Live objects cannot move, so a merge or a split decides only which alias
// *new* objects get. What is saved follows from where objects really are, never from this guess.
#ifndef VESPER_HEAP_ADAPT_H
#define VESPER_HEAP_ADAPT_H

#include "frame.h"

extern uint64_t adapt_merges, adapt_splits;

// Learns from an interval in which the frame was written. Nothing else may be running.
void adapt_learn(struct frame* frame);

#endif
