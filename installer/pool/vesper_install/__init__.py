"""Installs Vesper across a XenServer or XCP-ng pool. Start at cli.py."""
