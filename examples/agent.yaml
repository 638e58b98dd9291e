# Every NVIDIA GPU, whole, and the VFs of the fabric NICs.
attributes: {rack: r1}
reserve:
  cpus: 1
  memory_mb: 1024
devices:
  - match: {kind: gpu, vendor_id: "10de"}
    offer: whole
  - match: {interface: "eth*"}
    offer: vfs
    attributes: {physical_network: fabric}
exclude:
  - address: "0000:41:10.4"
