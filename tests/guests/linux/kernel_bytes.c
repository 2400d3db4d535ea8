// kernel-bytes ADDRESS COUNT: prints the guest kernel's memory as the kernel itself reads it.
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char** argv) {
    unsigned char bytes[4096];
    const int core = open("/proc/kcore", O_RDONLY);
    Elf64_Ehdr header;
    if (argc != 3 || read(core, &header, sizeof header) != sizeof header) {
        errx(2, "usage: kernel-bytes ADDRESS COUNT, as root");
    }
    const uint64_t address = strtoull(argv[1], NULL, 0);
    const size_t count = strtoul(argv[2], NULL, 0);
    for (unsigned i = 0; i < header.e_phnum && count <= sizeof bytes; i++) {
        Elf64_Phdr part;
        if (pread(core, &part, sizeof part, (off_t)(header.e_phoff + i * sizeof part)) > 0 &&
            address - part.p_vaddr < part.p_filesz &&
            pread(core, bytes, count, (off_t)(part.p_offset + address - part.p_vaddr)) > 0) {
            for (size_t at = 0; at < count; at++) {
                printf("%02x", bytes[at]);
            }
            return 0;
        }
    }
    errx(1, "cannot read %s", argv[1]);
}
