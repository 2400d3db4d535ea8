// Runs generated code at ever new addresses, so that under `audit` each page is another alert.
#include <err.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

extern const uint8_t payload[], payload_end[];

int main(int argc, char** argv) {
    enum { PAGE = 4096 };
    const size_t pages = argc == 2 ? strtoul(argv[1], NULL, 0) : 0;
    uint8_t* code = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (code == MAP_FAILED) {
        errx(2, "usage: flood PAGES");
    }
    int marker = 0;
    for (uint8_t* page = code; page < code + pages * PAGE; page += PAGE) {
        memcpy(page, payload, payload_end - payload);
        ((void (*)(int*))page)(&marker);
        madvise(page, PAGE, MADV_DONTNEED);
    }
    return marker == 0;
}
