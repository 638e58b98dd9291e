"""The DRA driver, which publishes units as ResourceSlices, and turns the kubelet's claims into orders.

Start at `driver`. `plugin` takes the kubelet's calls, `checkpoint` is what the driver remembers, and
`publisher` writes the slices that `slices` builds. `device_metadata` tells a VM's pod where its units are.
"""
