"""Builds everything that users install. `./dev dist` runs it."""
