// The guest-physical memory through which ntctl, in dom0, gives the kernel commands.
#pragma once

#include <stdint.h>

#define MAILBOX_ADDRESS 0x100000
#define MAILBOX_OUTPUT 0x10000

typedef struct {
    // ntctl raises `asked` last, and the kernel copies it to `answered` last.
    volatile uint32_t asked, answered;
    // Set for good once the kernel has stopped. The output then says why.
    volatile uint32_t stopped;
    uint32_t input_size, output_size, result;
    char command[16];
    uint8_t output[MAILBOX_OUTPUT];
    uint8_t input[0x60000];
} Mailbox;
