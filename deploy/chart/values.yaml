# Build the image from deploy/Containerfile, and push it to a registry of your own.
image:
  repository: localhost/slotwise
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# The DRA driver, which needs Kubernetes 1.34. Without it, the nodes run only the exporter, unprivileged.
driver:
  enabled: true
  # The agent's config. Nothing is offered until `devices` selects it. Quote ids, or YAML reads 1e04 as a number.
  config:
    manage: true
    kubernetes: true
    devices: []
  cdiDir: /var/run/cdi
  stateDir: /var/lib/slotwise

topology:
  enabled: true
  sleepInterval: 60s
  watchNamespace: "*"
  podsFingerprint: true
  kubeletPort: 10250
  # On the node, the certificate of a kubelet that signs its own: usually /var/lib/kubelet/pki/kubelet.crt.
  # The driver's pod finds that one by itself. No kubelet whose certificate the cluster signed needs it.
  kubeletCertificate: ""
  excludeList: {}  # a node's name, or "*": the resources to leave out

# The DaemonSet.
nodes:
  kubeletDir: /var/lib/kubelet
  port: 7569  # of the probes and metrics; on the node's own address if the driver runs
  hostNetwork: false  # for the exporter alone; the driver always has it
  priorityClassName: system-node-critical
  runtimeClassName: ""
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {memory: 256Mi}
  env: []
  volumes: []
  volumeMounts: []
  # An admission policy lets each pod write only its own node's objects.
  ownNodeOnly: true

# Each name becomes NAME.slotwise.local. `class` and `type` select units; `attach: vm` binds them to VFIO.
# `cdi: [net]` moves their interfaces into the pod, and `cdi: [only]` keeps a privileged pod to its GPUs.
deviceClasses:
  device: {}
  gpu: {class: PGPU}
  vgpu: {class: VGPU}
  fpga: {class: FPGA}
  nic: {class: SRIOV_NET_VF}

# A Slotwise server elsewhere, for the agents to report to.
ledger:
  url: ""
  tokenSecret: ""  # a Secret whose `agents-token` is that server's SLOTWISE_AGENTS_TOKEN
  caSecret: ""  # a Secret with `ca.crt`, unless the system trusts the server's issuer

# Or one in the cluster.
server:
  enabled: false
  replicas: 1  # more need PostgreSQL
  tokenSecret: ""  # a Secret with `admin-token` and `agents-token`. Default: one is made
  tlsSecret: ""  # a Secret with `tls.crt`, `tls.key` and `ca.crt`. Default: one is made, for ten years
  storage:
    size: 10Gi
    storageClassName: ""
  postgres:
    url: ""  # such as postgresql://slotwise@db.example.net/slotwise, instead of a volume
    passwordSecret: ""  # a Secret with `password`
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}
