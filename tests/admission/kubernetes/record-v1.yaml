# A Workload and a Job as the first version of the stored formats left them. Never edit these.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {namespace: lab, name: train, uid: u-1, resourceVersion: "90", generation: 1,
           creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  queueName: main
  podSets:
  - name: main
    count: 3
    template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: "4"}}}]}}
status:
  admission:
    clusterQueue: lab
    podSetAssignments:
    - name: main
      count: 3
      flavors: {nvidia.com/gpu: h100}
      resourceUsage: {nvidia.com/gpu: "12"}
      topologyAssignment:
        levels: [kubernetes.io/hostname]
        slices:
        - domainCount: 2
          valuesPerLevel: [{individual: {prefix: node-, roots: [b, a]}}]
          podCounts: {individual: [2, 1]}
  conditions:
  - type: gangyard.dev/Record
    status: "True"
    reason: V1
    lastTransitionTime: "2026-01-01T00:00:01Z"
    observedGeneration: 1
    message: >-
      {"epoch":7,"serial":4,"sequence":42,"asked":758729049,"waiting":"Quota","trace":"00-a-b-01",
      "status":{"state":"Evicting","attempt":2,
      "grant":{"cluster_queue":"lab","pod_sets":[{"name":"main","count":3,
      "flavors":{"nvidia.com/gpu":"h100"},"usage":{"nvidia.com/gpu":12}}],
      "reserved_at":1000,"admitted_at":2000},
      "victims":[{"uid":"u-0","attempt":1,"ground":"InClusterQueue"}],
      "checks":[{"name":"budget","state":"Retry","message":"later","changed_at":1500,
      "retry_after_seconds":5,"retries":1}],
      "eviction":{"cause":"Deactivated","message":"why","at":3000,"deadline":33000,
      "ground":"InCohortReclamation","deactivation":"AdmissionCheck"},
      "outcome":{"result":"Cancelled","at":4000,"message":"bye"},
      "reclaimable":{"main":1},"readiness":{"ready":true,"since":2500},"queued_at":500,
      "requeue_at":9000,"readiness_timeouts":3,"past_run_ms":1234,"futile_preemptions":2}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    gangyard.dev/started: >-
      {"reservation":"u-1/2","edits":[{"path":["spec","parallelism"],"before":5,"after":3},
      {"path":["spec","template","spec","nodeSelector","gpu"],"after":"h100"},
      {"path":["spec","completions"],"before":5,"after":3}]}
spec:
  parallelism: 3
  completions: 4
  template: {spec: {nodeSelector: {gpu: h100, zone: a}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {namespace: lab, name: elastic, uid: u-2, resourceVersion: "91", generation: 1,
           creationTimestamp: "2026-01-01T00:00:00Z", annotations: {gangyard.dev/elastic: main}}
spec:
  queueName: main
  podSets:
  - {name: main, count: 5, minCount: 2, template: {spec: {containers: [{name: main}]}}}
status:
  admission:
    clusterQueue: lab
    podSetAssignments:
    - name: main
      count: 3
      topologyAssignment:
        levels: [kubernetes.io/hostname]
        slices: [{domainCount: 1, valuesPerLevel: [{universal: a}], podCounts: {universal: 2}}]
  conditions:
  - type: gangyard.dev/Record
    status: "True"
    reason: V1
    lastTransitionTime: "2026-01-01T00:00:01Z"
    observedGeneration: 1
    message: >-
      {"epoch":7,"serial":9,"sequence":43,"elastic":"main",
      "status":{"state":"Admitted","attempt":1,
      "grant":{"cluster_queue":"lab","pod_sets":[{"name":"main","count":3,"shedding":[3]}],
      "reserved_at":1000,"admitted_at":1000,"revision":4,"damaged_at":5000,"shed_by":36000},
      "victims":[{"uid":"u-0","attempt":1,"ground":"InClusterQueue","pod_set":"main","rank":6}],
      "checks":[{"name":"budget","state":"Ready","node_selectors":{"main":{"zone":"z"}}}]},
      "slots":{"main":{"holes":[0,2],"seat_of":[0,1,0,2],"cards":"AAECAwQFBgcICQoLDA0ODw==",
      "seats":[{},{"zones":["node-0","node-1"],"split":[{"cpu":1000},{"cpu":2000}]},
      {"shares":[{"card":"3","memory":10},
      {"card":"","memory":5120,"cores":25,"container":1,"geometry":"group2","instance":3}]}]}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {namespace: lab, name: edited, uid: u-3, resourceVersion: "92", generation: 2,
           creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  queueName: main
  podSets:
  - {name: renamed, count: 1, template: {spec: {containers: [{name: main}]}}}
status:
  conditions:
  - type: gangyard.dev/Record
    status: "True"
    reason: V1
    lastTransitionTime: "2026-01-01T00:00:01Z"
    observedGeneration: 2
    message: >-
      {"epoch":7,"serial":3,"sequence":44,"status":{"state":"Evicting","attempt":1,
      "grant":{"cluster_queue":"lab","pod_sets":[{"name":"main","count":2}],"reserved_at":1000,
      "former_pod_sets":[{"name":"main","count":2,"requests":{"nvidia.com/gpu":4},
      "node_selector":{"zone":"a"},"labels":{"app":"db"},"spare":1}]},
      "eviction":{"cause":"SpecChanged","message":"why","at":3000,"deadline":33000}}}
