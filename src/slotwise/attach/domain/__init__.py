"""Turns a replica into a whole VM whose CPUs, memory and PCIe tree mirror its part of the host.

`machine` works out the VM once, from `cells`, `pcie_tree` and `mmio_window`. `libvirt_domain` writes it as
XML, into a new domain or the operator's own, and `qemu_machine` writes it as QEMU's arguments.
"""
