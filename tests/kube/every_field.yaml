# One v1beta2 object of each kind, with a value in every field.
- kind: ResourceFlavor
  spec:
    nodeLabels: {pool: a}
    nodeTaints: [{key: spot, value: "yes", effect: NoSchedule, timeAdded: &time "2030-01-01T00:00:00Z"}]
    tolerations: &tolerations
      - {key: spot, operator: Equal, value: "yes", effect: NoExecute, tolerationSeconds: 5}
    topologyName: network
- kind: Topology
  spec: {levels: [{nodeLabel: example.com/Rack_1}, {nodeLabel: kubernetes.io/hostname}]}
- kind: WorkloadPriorityClass
  value: -5
  description: Runs last.
- kind: Cohort
  spec:
    parentName: company
    fairSharing: &weight {weight: "0.5"}
    resourceGroups: &groups
      - coveredResources: [memory]
        flavors:
          - name: a
            resources: [{name: memory, nominalQuota: 1.5Gi, borrowingLimit: 1e3, lendingLimit: 0}]
  status: {fairSharing: {weightedShare: 9223372036854775807}}
- kind: ClusterQueue
  spec:
    cohortName: research
    resourceGroups: *groups
    fairSharing: *weight
    namespaceSelector:
      matchLabels: {team: a}
      matchExpressions: [{key: stage, operator: In, values: [test]}]
    queueingStrategy: StrictFIFO
    stopPolicy: HoldAndDrain
    preemption:
      withinClusterQueue: LowerOrNewerEqualPriority
      reclaimWithinCohort: Any
      borrowWithinCohort: {policy: LowerPriority, maxPriorityThreshold: -1}
    flavorFungibility:
      {whenCanBorrow: TryNextFlavor, whenCanPreempt: TryNextFlavor, preference: BorrowingOverPreemption}
    admissionScope: {admissionMode: UsageBasedAdmissionFairSharing}
    admissionChecksStrategy: {admissionChecks: [{name: budget, onFlavors: [a]}]}
    concurrentAdmissionPolicy:
      migration: {mode: TryPreferredFlavors, constraints: {lastAcceptableFlavorName: a}}
  status:
    <<: &counts {pendingWorkloads: 3, reservingWorkloads: 2, admittedWorkloads: 1}
    conditions: &conditions
      - {type: Active, status: "True", reason: Ready, message: Fine., lastTransitionTime: *time, observedGeneration: 1}
    flavorsReservation: &borrowed [{name: a, resources: [{name: memory, total: 2Gi, borrowed: 512Mi}]}]
    flavorsUsage: *borrowed
    fairSharing: {weightedShare: 7}
- kind: LocalQueue
  spec: {clusterQueue: research, stopPolicy: Hold, fairSharing: *weight}
  status:
    <<: *counts
    conditions: *conditions
    flavorsReservation: &used [{name: a, resources: [{name: memory, total: 2Gi}]}]
    flavorsUsage: *used
    fairSharing:
      weightedShare: 7
      admissionFairSharingStatus: {consumedResources: {cpu: 1500m}, lastUpdate: *time}
- kind: AdmissionCheck
  spec:
    controllerName: example.com/budget
    parameters: {apiGroup: example.com, kind: Budget, name: yearly}
  status: {conditions: *conditions}
- kind: ProvisioningRequestConfig
  spec:
    provisioningClassName: queued.example.com
    parameters: {zone: a}
    managedResources: [nvidia.com/gpu]
    retryStrategy: {backoffLimitCount: 1, backoffBaseSeconds: 2, backoffMaxSeconds: 3}
    podSetUpdates: {nodeSelector: [{key: example.com/request, valueFromProvisioningClassDetail: Key}]}
    podSetMergePolicy: IdenticalPodTemplates
- kind: Workload
  spec:
    queueName: team
    priority: -3
    priorityClassRef: {group: scheduling.k8s.io, kind: PriorityClass, name: low}
    active: false
    maximumExecutionTimeSeconds: 60
    preemptionGates: [{name: approval}]
    podSets:
      - name: workers
        count: 3
        minCount: 2
        template:
          metadata: {labels: {role: worker}}
          spec: {containers: [{name: main}], fieldOfALaterKubernetes: [1]}
        topologyRequest:
          required: block
          preferred: rack
          unconstrained: false
          podIndexLabel: rank
          subGroupIndexLabel: group
          subGroupCount: 1
          podSetGroupName: together
          podSetSliceRequiredTopology: rack
          podSetSliceSize: 3
          podsetSliceRequiredTopologyConstraints: [{topology: rack, size: 3}]
  status:
    conditions: *conditions
    admission:
      clusterQueue: research
      podSetAssignments:
        - name: workers
          count: 3
          flavors: {cpu: a}
          resourceUsage: {cpu: 3}
          delayedTopologyRequest: Ready
          topologyAssignment:
            levels: [rack]
            slices:
              - domainCount: 2
                valuesPerLevel: [{individual: {prefix: r, roots: ["1", "2"], suffix: x}}]
                podCounts: {individual: [1, 1]}
              - {domainCount: 1, valuesPerLevel: [{universal: r3}], podCounts: {universal: 1}}
    admissionChecks:
      - name: budget
        state: Retry
        message: Later.
        lastTransitionTime: *time
        requeueAfterSeconds: 5
        retryCount: 1
        podSetUpdates:
          - {name: workers, labels: {a: b}, annotations: {c: d}, nodeSelector: {e: f}, tolerations: *tolerations}
    reclaimablePods: [{name: workers, count: 1}]
    requeueState: {count: 1, requeueAt: *time}
    resourceRequests: [{name: workers, resources: {cpu: "3"}}]
    accumulatedPastExecutionTimeSeconds: 10
    schedulingStats: {evictions: [{reason: Preempted, underlyingCause: "", count: 1}]}
    unhealthyNodes: [{name: node-1}]
    preemptionGates: [{name: approval, position: Open, lastTransitionTime: *time}]
    clusterName: east
    nominatedClusterNames: [west]
