"""The libvirt hook, which lets a domain run only on what its claim holds, and the checks of libvirt."""
