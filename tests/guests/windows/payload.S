// DWORD payload(uint8_t* marker)
    .section .rdata, "dr"
    .globl payload, payload_end
payload:
    movb $1, (%rcx)
    xor %eax, %eax
    ret
payload_end:

// It has a page to itself, so that changing that page's protection disturbs nothing else.
    .text
    .globl spare_code
    .balign 4096
spare_code:
    ret
    .balign 4096
