"""The command line, the shipped policies and the docs, with no Xen."""
