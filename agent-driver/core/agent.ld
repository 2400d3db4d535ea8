/* A flat image that runs at any address: the gate's page, then the filter. It has no data. */
SECTIONS {
    . = 0;
    .gate : { KEEP(*(.gate)) }
    ASSERT(SIZEOF(.gate) <= 4096, "the gate must fit one page")
    .text 4096 : { *(.text .text.* .rodata .rodata.*) }
    .data : { *(.data .data.* .bss .bss.* .got .got.plt) }
    ASSERT(SIZEOF(.data) == 0, "the agent's code is read-only; state belongs in struct vesper_cpu")
    /DISCARD/ : { *(.comment .note.* .eh_frame) }
}
