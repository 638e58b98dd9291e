"""Gives a tenant's GPUs on an NVSwitch board, such as an HGX or a DGX has, their NVLink fabric.

NVIDIA has two models for VMs. In `shared_nvswitch` the host keeps the switches, and in `full_passthrough` one
VM gets them with all the GPUs. `fabric` has what they have in common, and `fabric_choice` says which applies.
"""
