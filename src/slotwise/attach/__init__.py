"""From a claim's handles to the text that a hypervisor or a container runtime takes."""
