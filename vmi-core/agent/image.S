// The agent's code, as agent-driver/core builds it.
    .section .rodata
    .globl vesper_agent_begin, vesper_agent_end
vesper_agent_begin:
    .incbin AGENT_IMAGE
vesper_agent_end:

    .section .note.GNU-stack, "", @progbits
