# docs/reference/deployment.md explains these. values.schema.json refuses any other key.

namespace:
  # Where Seatrial runs. Empty: the release's namespace.
  name: ""
  # Create it, with the labels that the agents need. Then keep the release in another one.
  create: false

# For one aggregator to each node pool. Every pool is a release in a namespace of its own.
pool:
  # Empty: this release has all the nodes that no pool selects.
  name: ""
  # The labels that its nodes have. No node may have those of two pools.
  nodeSelector: {}
  # The namespace of the first release, which has the CRDs and the roles. Empty: seatrial.
  home: ""

image:
  # The prefix of both images' names, such as registry.example/seatrial.
  registry: ""
  # Empty: the chart's appVersion.
  tag: ""
  # Names of Secrets in Seatrial's namespace.
  pullSecrets: []

# Where the aggregator may start Jobs and read pods' logs, besides `default`. Each must exist.
jobNamespaces: []
jobsInDefault: true

# text or json.
logFormat: text

agent:
  image:
    name: seatrial-agent
    # sha256:..., in place of the tag.
    digest: ""
  # gpu, or cpu to try Seatrial on nodes with no GPU.
  device: gpu
  # How the driver gets into the container: runtime-class, default-runtime, cdi, gke or dra.
  gpuAccess: runtime-class
  runtimeClassName: nvidia
  # Use aws-ofi-nccl over AWS's Elastic Fabric Adapter.
  efa: false
  # A port of the host.
  metricsPort: 9444
  # Empty: nvidia.com/gpu.present=true, or with gke, cloud.google.com/gke-gpu=true.
  nodeSelector: {}
  # A cordoned or quarantined node is the one that needs retesting.
  tolerations:
    - operator: Exists
  # The chart creates this class. Any other must exist.
  priorityClassName: seatrial-agent
  # Set no CPU limit: it would throttle the ranks, and the node would read as slow.
  resources:
    requests: {cpu: "1", memory: 256Mi}
    limits: {memory: 64Gi}
  # Paths of the host that must have room to write, and mount points that must answer.
  disks: []
  requiredMounts: []
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

aggregator:
  # Placeholder pods run this image too.
  image:
    name: seatrial-aggregator
    digest: ""
  storage:
    # false: the journal lasts only as long as the pod.
    enabled: true
    size: 10Gi
    # Empty: the cluster's default.
    className: ""
    # ReadWriteOnce, or ReadWriteMany on a file system whose locks hold across nodes.
    accessMode: ReadWriteOnce
  # A second pod, which takes over when the first stops or its Lease expires. With ReadWriteOnce
  # both run on one node, and with ReadWriteMany on two.
  standby: false
  # Empty: kubernetes.io/os=linux.
  nodeSelector: {}
  # Some clusters have only GPU nodes.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  priorityClassName: seatrial-aggregator
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {cpu: "4", memory: 4Gi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# Read your own catalog files from the ConfigMaps seatrial-categories, seatrial-suites,
# seatrial-log-profiles, seatrial-profiles, seatrial-platforms, seatrial-rules and
# seatrial-checks. The agents run the programs in that last one as root.
catalog:
  enabled: false

# Certify nodes automatically, as the ConfigMap seatrial-policy says.
policy:
  enabled: false

# Post faults and finished runs to the receivers that webhooks.yaml in this Secret lists. Create the
# Secret yourself, so that no URL or key is stored in the release.
webhooks:
  enabled: false
  secretName: seatrial-webhooks

# Publish readiness as a label and a condition of each GPU Node.
nodeReadiness:
  enabled: false

nvsentinel:
  # Where agents publish their faults: none, socket or central.
  connector: none
  centralAddress: platform-connector-deployment.nvsentinel.svc.cluster.local:50051

monitoring:
  # For the Prometheus Operator: none, PodMonitor or ServiceMonitor.
  scrape: none
  interval: 30s
  # A PrometheusRule.
  alerts: false
  # On the monitor and the rules, for a Prometheus that selects them by label.
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    # Empty: Seatrial's.
    namespace: ""
    labels: {grafana_dashboard: "1"}
