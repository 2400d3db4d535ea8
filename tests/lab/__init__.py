"""The lab: Debian's Xen on an emulated Intel CPU, with a dom0 and a Linux guest."""
