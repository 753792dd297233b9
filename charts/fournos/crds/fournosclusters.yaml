# Generated from the models by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fournosclusters.fournos.dev
  annotations: {argocd.argoproj.io/sync-options: 'Prune=false,Delete=false'}
spec:
  group: fournos.dev
  scope: Namespaced
  names:
    kind: FournosCluster
    listKind: FournosClusterList
    plural: fournosclusters
    singular: fournoscluster
    shortNames: [fc, fcluster]
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Health, type: string, jsonPath: .status.health}
    - {name: GPUs, type: string, jsonPath: .status.gpuSummary}
    - {name: Kubeconfig, type: string, jsonPath: .status.kubeconfigStatus}
    - {name: Owner, type: string, jsonPath: .spec.owner}
    - {name: Locked, type: boolean, jsonPath: .status.locked}
    - {name: Lock Expires, type: string, jsonPath: .status.lockExpiresAt, priority: 1}
    - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Healthy")].message', priority: 1}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: A target cluster. Its name is that of its Kueue ResourceFlavor.
        type: object
        x-kubernetes-validations:
        - {rule: size(self.metadata.name) <= 63, message: 'a cluster''s name becomes a label value, so it may have at most
            63 characters'}
        properties:
          spec:
            type: object
            properties:
              kubeconfigSecret: {type: string, description: The Secret whose key `kubeconfig` reaches the cluster.}
              cordoned: {type: boolean, description: Quarantine the cluster by hand. Its running jobs go on.}
              drain: {type: boolean, description: 'While it is cordoned, also move the running jobs that allow a move.'}
              owner: {type: string, description: Lock the whole cluster for this person or team. Clear it to unlock.}
              ttl: {type: string, description: 'How long the lock lasts once it is held, such as 30m, 4h or 2d.', pattern: '^[0-9]{1,6}[smhd]$'}
              gpuDiscoveryInterval: {type: string, description: How often all nodes are listed afresh., pattern: '^[0-9]{1,6}[smhd]$',
                default: 5m}
              manageQuota: {type: boolean, description: Keep the quota equal to the GPUs. False leaves it to you., default: true}
              podPatch: {type: object, x-kubernetes-preserve-unknown-fields: true, description: A patch to every job's pod
                  templates here. Lists merge by name.}
              autoscaled:
                type: array
                items:
                  type: object
                  required: [gpuType, gpusPerNode, maxNodes, nodeSelector]
                  properties:
                    gpuType: {type: string, description: 'The type that jobs ask for, such as h100.', maxLength: 63, pattern: '^[a-z0-9]+$'}
                    gpusPerNode: {type: integer, minimum: 1, maximum: 1024}
                    maxNodes: {type: integer, description: The most that the autoscaler will start., minimum: 0, maximum: 100000}
                    nodeSelector:
                      type: object
                      additionalProperties: {type: string, maxLength: 63, pattern: '^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$'}
                      description: Labels that the autoscaler knows before a node has booted.
                      minProperties: 1
                    gpuMemoryGB: {type: integer, description: 'Default: what its nodes or its type tell.', minimum: 1, maximum: 2147483647}
                    vendor:
                      type: string
                      enum: [nvidia, amd]
                      description: 'Default: what its nodes or its type tell.'
                description: Node pools whose GPUs count before their nodes exist.
                maxItems: 64
              hardware: {type: object, x-kubernetes-preserve-unknown-fields: true, description: 'Accepted for older manifests,
                  and ignored. See status.hardware.'}
            default: {}
          status:
            type: object
            properties:
              health:
                type: string
                enum: [Unknown, Healthy, Suspect, Quarantined, Recovering]
                description: Whether the cluster takes work. Only Healthy launches anything.
              liveness:
                type: string
                enum: [Unknown, Healthy, Suspect, Quarantined, Recovering]
                description: What the probes alone say, without a cordon or offboarding.
              quarantinedAt: {type: string, format: date-time, description: 'When failed probes quarantined it, until it is
                  back.'}
              recoveredAt: {type: string, format: date-time, description: When it last came back from a quarantine.}
              flaps: {type: integer, description: Quarantines in a row soon after a recovery. Each lengthens the next recovery.}
              kubeconfigStatus:
                type: string
                enum: [Valid, Missing, Invalid, Unreachable]
                description: Valid if it worked at the last probe.
              clusterID: {type: string, description: The UID of its namespace kube-system.}
              clockOffsetSeconds: {type: integer, description: 'How far its clock is ahead of the hub''s, or behind if negative.
                  Unset within the allowance.'}
              hardware:
                type: object
                properties:
                  gpus:
                    type: array
                    items:
                      type: object
                      properties:
                        shortName: {type: string, description: The gpuType that jobs ask for.}
                        vendor: {type: string}
                        model: {type: string}
                        count: {type: integer}
                        nodeCount: {type: integer}
                        peak: {type: integer, description: The highest count seen.}
                        selectors:
                          type: array
                          items:
                            type: object
                            additionalProperties: {type: string}
                          description: The label sets of their nodes. An empty value means absent.
                        perNode: {type: integer, description: The most on one node.}
                        leastMemoryGB: {type: integer, description: What each of them has at least. Unset if any is unknown.}
                        sizes:
                          type: array
                          items:
                            type: object
                            required: [memoryGB]
                            properties:
                              memoryGB: {type: integer, description: As the card is sold.}
                              count: {type: integer}
                              nodeCount: {type: integer}
                              peak: {type: integer}
                              selectors:
                                type: array
                                items:
                                  type: object
                                  additionalProperties: {type: string}
                                description: The label sets of their nodes. An empty value means absent.
                              perNode: {type: integer}
                          description: Those whose memory is known, the smallest first.
                  totalGPUs: {type: integer}
                description: The GPUs of usable nodes and of autoscaled pools.
              gpuSummary: {type: string, description: The usable GPUs in one line.}
              room:
                type: array
                items:
                  type: object
                  required: [gpuType, free, largestPod]
                  properties:
                    gpuType: {type: string}
                    free: {type: integer, description: The GPUs that a new job could get.}
                    largestPod: {type: integer, description: The most of them on one node.}
                description: What is free now, by GPU type. Unset while unknown.
              nodeGroups:
                type: array
                items:
                  type: object
                  required: [gpuType, state, gpus, used, count]
                  properties:
                    gpuType: {type: string}
                    state:
                      type: string
                      enum: [Lost, Avoided, Cordoned, Tainted, Reserved, Ready]
                      description: Only a Ready node takes any job's pods.
                    gpus: {type: integer, description: On each node.}
                    used: {type: integer, description: 'On each node, also by pods from outside the queue.'}
                    count: {type: integer}
                    names:
                      type: array
                      items: {type: string}
                      description: A cluster names 128 nodes at most, those in trouble first.
                description: The GPU nodes and their use. Unset while unknown.
              slots:
                type: object
                required: [quota, announced]
                properties:
                  quota: {type: integer, description: What Hearth writes into the ClusterQueue.}
                  announced: {type: integer, description: What exclusive jobs ask for. The quota follows once none has asked
                      for less.}
                description: Set once the fleet has outgrown 100 slots a cluster.
              closedTo:
                type: array
                items:
                  type: object
                  required: [team, message]
                  properties:
                    team: {type: string}
                    message: {type: string}
                description: The teams whose pods it cannot take, and why.
              avoidedNodes:
                type: array
                items:
                  type: object
                  required: [name, reason]
                  properties:
                    name: {type: string}
                    reason: {type: string, description: 'NodeRejected, NodeLost, NodeShutdown or HardwareFailed.'}
                    until: {type: string, format: date-time, description: Unset for a node that is avoided while its own verdict
                        lasts.}
                    since: {type: string, format: date-time}
                    message: {type: string}
                description: Faulty nodes that every job keeps off for now.
              nodeRecords:
                type: array
                items:
                  type: object
                  required: [name, at]
                  properties:
                    name: {type: string}
                    at: {type: string, format: date-time, description: When something last happened to it.}
                    timesAvoided: {type: integer}
                    countedUntil: {type: string, format: date-time, description: Its faults up to this moment have been dealt
                        with.}
                    lostJob: {type: string, description: The UID of the one job that it has been lost under since then.}
                description: What is remembered of the nodes' recent faults.
              suspectNodes:
                type: array
                items:
                  type: object
                  required: [name, team, at]
                  properties:
                    name: {type: string}
                    team: {type: string}
                    at: {type: string, format: date-time, description: When something last happened to it.}
                    timesAvoided: {type: integer}
                    avoidedUntil: {type: string, format: date-time, description: Set while the team's jobs keep off it.}
                    countedUntil: {type: string, format: date-time, description: Its faults up to this moment have been dealt
                        with.}
                    job: {type: string, description: The UID of the one job that has failed on it since then.}
                description: The nodes that a team's own jobs blame, by team.
              lostNodes:
                type: array
                items:
                  type: object
                  required: [name, since]
                  properties:
                    name: {type: string}
                    since: {type: string, format: date-time}
                description: 'The GPU nodes that are not Ready: the latest twenty.'
              lostNodeCount: {type: integer, description: How many GPU nodes are not Ready.}
              locked: {type: boolean, description: 'True once the owner''s lock is held, false while it waits.'}
              lockJobName: {type: string, description: The lock-only FournosJob that holds or waits for the cluster.}
              lockOwner: {type: string, description: The owner that ownerSetAt and lockExpiresAt belong to.}
              ownerSetAt: {type: string, format: date-time, description: When the owner's lock was first held.}
              lockExpiresAt: {type: string, format: date-time, description: When the owner will be cleared.}
              conditions:
                type: array
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status:
                      type: string
                      enum: ['True', 'False', Unknown]
                    reason: {type: string}
                    message: {type: string}
                    lastTransitionTime: {type: string, format: date-time}
