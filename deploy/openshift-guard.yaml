# Allows the guard on an OpenShift target, whose default SCC refuses root and the capability KILL.
# Apply it there after target-access.yaml. It has not been run on OpenShift.
#
# An SCC covers a whole pod. So a job's own containers may then also run as any user and add KILL, and in a guarded pod
# they run as their image's user unless the template names one. Other pods still get restricted-v2, which is tried first.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata: {name: fournos-guard}
runAsUser: {type: RunAsAny}
allowedCapabilities: [KILL, NET_BIND_SERVICE]
# The rest is as strict as restricted-v2.
requiredDropCapabilities: [ALL]
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
allowHostDirVolumePlugin: false
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
readOnlyRootFilesystem: false
seLinuxContext: {type: MustRunAs}
fsGroup: {type: MustRunAs}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [configMap, csi, downwardAPI, emptyDir, ephemeral, persistentVolumeClaim, projected, secret]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fournos-guard, namespace: fournos-jobs}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [fournos-guard], verbs: [use]}
---
# Fournos creates the pods itself, so its own right to the SCC is enough.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fournos-guard, namespace: fournos-jobs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fournos-guard}
subjects: [{kind: ServiceAccount, name: fournos, namespace: fournos-access}]
