# The daemon's rights on the hub. The chart grants them, and `fournos doctor` checks them.
clusterWide:
  - {apiGroups: [kueue.x-k8s.io], resources: [resourceflavors], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, cohorts], verbs: [get, list, watch, patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloadpriorityclasses], verbs: [list, watch]}

# Each of the next three is granted in the namespace of that name under `namespaces` in values.yaml.
workload:
  - {apiGroups: [""], resources: [namespaces], resourceNames: [$NAMESPACE], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get]} # to copy the labelled ones that a job names
  - {apiGroups: [fournos.dev], resources: [fournosjobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [fournos.dev], resources: [fournosjobs/status], verbs: [patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads/status], verbs: [patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues], verbs: [list, watch]}
secrets:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
clusters:
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [fournos.dev], resources: [fournosclusters], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [fournos.dev], resources: [fournosclusters/status], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fournos], verbs: [get, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [fournos-outbox], verbs: [get, patch]} # unsent notifications

# In the clusters' namespace, for each team's ledger of GPU-hours. Without these, jobs run and their hours are not kept.
usage:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [$LEDGERS], verbs: [get, patch]}

# With logs.enabled: to check who asks, to publish each replica's certificate,
# and in each team's namespace to keep the ends of logs, to read pipelines' pods, and to store workdirs and Secrets for users.
logsClusterWide:
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], resourceNames: [v1.$NAMESPACE.logs.fournos.dev], verbs: [list, watch, patch]}
logsKubeSystem:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [list, watch]}
logs:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete, deletecollection]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}

# With tekton.enabled, wherever pipelines are allowed: more for the daemon, and what the resolve Jobs' ServiceAccount gets.
tekton:
  - {apiGroups: [tekton.dev], resources: [pipelines], verbs: [get]}
  - {apiGroups: [tekton.dev], resources: [pipelineruns], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [list, create, delete]}
resolve:
  - {apiGroups: [fournos.dev], resources: [fournosjobs], verbs: [get, patch]}
# In the other teams' namespaces: only to end the pipelines of a team that was allowed them until now.
tektonCleanup:
  - {apiGroups: [tekton.dev], resources: [pipelineruns], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [delete]}
