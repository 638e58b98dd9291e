# Two made-up hosts. Try: slotwise plan --fleet examples/fleet.yaml examples/request.yaml
hosts:
  - name: gpu-01
    attributes: {rack: r1}
    resources: {DISK_GB: 2000}
    numa: &two_nodes
      - {id: 0, resources: {VCPU: 32, MEMORY_MB: 131072}}
      - {id: 1, resources: {VCPU: 32, MEMORY_MB: 131072}}
    devices:
      - {id: "0000:3b:00.0", numa: 0, offers: &whole [{class: PGPU}]}
      - {id: "0000:86:00.0", numa: 1, offers: *whole}
      - {id: "0000:87:00.0", numa: 1, offers: *whole}
      - id: "0000:af:00.0"
        numa: 1
        attributes: {physical_network: fabric}
        offers:
          - class: SRIOV_NET_VF
            count: 2
            handles:
              0: {address: "0000:af:00.2"}
              1: {address: "0000:af:00.3"}

  - name: mig-01
    attributes: {rack: r2}
    numa: *two_nodes
    devices:
      - id: "0000:3b:00.0"
        numa: 0
        traits: [CUSTOM_A100]
        offers:
          - {class: PGPU}
          - {class: VGPU, type: 1g.5gb, size: 1, starts: [0, 1, 2, 3, 4, 5, 6]}
          - {class: VGPU, type: 3g.20gb, size: 4, starts: [0, 4]}
