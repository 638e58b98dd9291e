"""The DRA driver: units as ResourceSlices, and the kubelet's claims as the agent's orders."""
