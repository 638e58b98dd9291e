# Two GPUs, a fabric VF and 16 CPUs, on one NUMA node.
needs:
  gpu: {class: PGPU, count: 2}
  nic:
    class: SRIOV_NET_VF
    where: {physical_network: fabric}
  cpu: {class: VCPU, count: 16}
rules:
  - same: numa
