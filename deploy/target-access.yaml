# The least that Fournos needs on a target cluster. Apply it there, and put the token of
# the Secret fournos-access/fournos-token into the cluster's kubeconfig.
# A cluster that lacks one of these rights takes no new work. One that is marked optional says what is lost instead.
apiVersion: v1
kind: Namespace
metadata:
  # Apart from the jobs, so that no job can run as this ServiceAccount or mount its token.
  name: fournos-access
---
apiVersion: v1
kind: Namespace
metadata:
  name: fournos-jobs # FOURNOS_TARGET_NAMESPACE
  labels:
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: fournos, namespace: fournos-access}
---
apiVersion: v1
kind: Secret
metadata:
  name: fournos-token
  namespace: fournos-access
  annotations:
    kubernetes.io/service-account.name: fournos
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fournos-discovery}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {nonResourceURLs: [/readyz], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fournos-discovery}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fournos-discovery}
subjects: [{kind: ServiceAccount, name: fournos, namespace: fournos-access}]
---
# Clusters that were cloned from one image of etcd share this UID. There, leave out this role and its binding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fournos-identity}
rules:
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]} # optional: a second name for the cluster counts its GPUs twice
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fournos-identity}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fournos-identity}
subjects: [{kind: ServiceAccount, name: fournos, namespace: fournos-access}]
---
# This shows every pod's spec to the hub, with the values in its `env`. To withhold that, leave out this role and its binding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fournos-outside-pods}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]} # optional: what pods from outside the queue hold looks free
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fournos-outside-pods}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fournos-outside-pods}
subjects: [{kind: ServiceAccount, name: fournos, namespace: fournos-access}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fournos-jobs}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]} # optional: the cluster takes no fenced job
  - {apiGroups: [""], resources: [pods/log], verbs: [get]} # optional: `fournos logs` shows nothing
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]} # optional: `fournos exec` is refused
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]} # optional: `fournos port-forward` is refused
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, deletecollection]}
  - {apiGroups: [""], resources: [services, secrets], verbs: [get, create, deletecollection]}
  - {apiGroups: [""], resources: [events], verbs: [list]} # optional: a job cannot say why a mount fails
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]} # optional: a missing claim is noticed late
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list]} # optional: `fournos volumes` shows none of its claims
  # A RoleBinding limits the first to its own namespace.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]} # optional: `kubectl drain` refuses the jobs' pods
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get]} # optional: `kubectl drain` refuses the jobs' pods
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get]} # optional: nothing checks that teams are kept apart
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fournos-jobs, namespace: fournos-jobs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fournos-jobs}
subjects: [{kind: ServiceAccount, name: fournos, namespace: fournos-access}]
---
# `kubectl drain` waits for the pods of a job that would not survive an eviction, and evicts the others.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: fournos-hold-drain, namespace: fournos-jobs}
spec:
  selector: {matchLabels: {fournos.dev/hold-drain: "true"}}
  minAvailable: 1000000 # Only a number works for pods that no Deployment or StatefulSet controls.
