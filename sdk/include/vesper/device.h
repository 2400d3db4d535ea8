// /dev/vesper, between libvesper and the guest's module. Each open file is one log.
#ifndef VESPER_DEVICE_H
#define VESPER_DEVICE_H

#include <linux/ioctl.h>
#include <linux/types.h>

struct vesper_start {
    __s32 pid;
    __s32 memory; // Its /proc/PID/mem, open. That is the proof that the caller may debug it.
    __u64 entries;
};

struct vesper_collect {
    __u64 count;      // Out: how many runs wait to be fetched.
    __u64 everything; // In, to ask for that, and out.
};

#define VESPER_START _IOW(0xbe, 0x70, struct vesper_start)
#define VESPER_COLLECT _IOWR(0xbe, 0x71, struct vesper_collect)
// The argument is room for all of those runs, each a start and a length of 64 bits.
#define VESPER_FETCH _IO(0xbe, 0x72)

#endif
