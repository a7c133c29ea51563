# docs/deploy.md explains these.

image:
  # Required. There is no published image: build the Dockerfile, and push it to your registry.
  repository: ""
  # The default is the chart's appVersion. A digest takes the tag's place.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Only the topology service, which is safe beside Kueue or Volcano.
topologyOnly: false

shadow:
  # Only one pod, which may get, list and watch, beside Kueue or Volcano. See docs/shadow.md.
  enabled: false
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 8Gi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  extraRules: []

# See docs/configuration.md. A change restarts the services that read it. After a takeover,
# the peer's configuration applies while `kueue` or `volcano` is empty.
config:
  # Fields of Gangyard's Configuration, such as jobKinds, topology and kafka.
  gangyard: {}
  # Fields of Kueue's Configuration, in v1beta2 unless apiVersion says otherwise.
  kueue: {}
  # The text of Volcano's scheduler configuration.
  volcano: ""

kafka:
  # A Secret that admission and topology see at /etc/gangyard/kafka. Name its keys in
  # config.gangyard.kafka, as in `passwordFile: /etc/gangyard/kafka/password`.
  secret: ""

logLevel: info

# Each of these grants the rights that its feature needs.
features:
  # `gangyard apply` and `delete`: admission writes queues and jobs for callers who may.
  apply: true
  # Admission creates their pods, PodGroups and volume claims.
  volcanoJobs: true
  # Their svc plugin: ConfigMaps, Services and NetworkPolicies in every namespace.
  volcanoJobSvc: false
  # Their ssh plugin: Secrets in every namespace.
  volcanoJobSsh: false
  provisioningRequests: false
  tpuSlices: false
  # `gangyard close`: topology patches Nodes.
  closures: true

rbac:
  # A ValidatingAdmissionPolicy that keeps the services from writing anything but their own Leases
  # and ConfigMaps, and Events, in kube-system and in this release's namespace. It stops mistakes;
  # whoever holds admission's token can get around it.
  guard: true
  # Users, groups and service accounts that may call Gangyard, as a RoleBinding lists them.
  callers: []

crds:
  # A hook creates those that are missing. Without it, run `gangyard add-crds` first.
  create: true

certificates:
  # A hook and a CronJob make and renew them. With false, the Secrets below are yours to keep.
  managed: true
  schedule: "17 */6 * * *"
  lifetime: 30d
  overlap: 7d
  # Further names, as NAME or SERVICE=NAME: dashboard=gangyard.example.com.
  hosts: []
  # Used only if managed is false. Each holds tls.crt, tls.key and ca.crt.
  secrets:
    admission: gangyard-admission-tls
    placement: gangyard-placement-tls
    topology: gangyard-topology-tls
    dashboard: gangyard-dashboard-tls

priorityClass:
  # With false, the class must exist. An empty name means none.
  create: true
  name: gangyard
  value: 1000000000

# For every pod, the hooks' too.
pods:
  labels: {}
  annotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Replicas are spread over each of these, as far as the nodes allow.
  spreadOver: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  # The address to listen on. "[::]" for an IPv6 cluster.
  listenHost: 0.0.0.0

# There is no CPU limit, since a throttled leader could lose its Lease.
admission:
  replicas: 2
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 8Gi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  # Further rules for its ClusterRole.
  extraRules: []

placement:
  replicas: 2
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 4Gi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  extraRules: []

topology:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  extraRules: []

# A PersistentVolumeClaim of yours, on which topology.sources' last good answers outlast a pod.
# It needs topology.replicas: 1, and for most volumes pods.securityContext.fsGroup: 65532.
topologyDataClaim: ""

dashboard:
  enabled: true
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# The hooks and the CronJob.
jobs:
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

networkPolicy:
  enabled: true
  # Who may connect, as in a NetworkPolicy's `from`. An empty list means anyone.
  clients: []
  dashboard: []
  metrics: []
  # The API server's addresses, which differ from cluster to cluster.
  webhook: []
  # Topology's port is open to admission, placement and these. With topologyOnly, to `clients`.
  topology: []
  # If given, the services may reach only each other and these: list DNS, the API server, Kafka.
  egress: []

monitoring:
  # Both need the Prometheus Operator's CRDs.
  serviceMonitor: false
  prometheusRule: false
  interval: 30s
  labels: {}
