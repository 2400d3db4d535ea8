"""libvesper-heap and vesper-checkpoint, without the lab."""
