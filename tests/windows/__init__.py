"""Tests of the Windows driver and the acceptance kit, under Wine."""
