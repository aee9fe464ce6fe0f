# Written by manifests/render.sh from the chart. Edit the chart, not this file.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tierguard
  namespace: "tierguard-system"
  labels: {app.kubernetes.io/name: tierguard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tierguard
  labels: {app.kubernetes.io/name: tierguard}
rules:
  - apiGroups: [""]
    resources: [pods, namespaces, nodes, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [tierguard.dev]
    resources: [prioritypolicies, priorityquotas, podqueues]
    verbs: [get, list, watch]
  - apiGroups: [tierguard.dev]
    resources: [prioritypolicies/status, priorityquotas/status, podqueues/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # A queue releases pods, tells them why they wait, and removes its victims.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Budgets steer the scheduler away from protected pods.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tierguard
  labels: {app.kubernetes.io/name: tierguard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tierguard}
subjects:
  - {kind: ServiceAccount, name: tierguard, namespace: "tierguard-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tierguard
  namespace: "tierguard-system"
  labels: {app.kubernetes.io/name: tierguard}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
  # RBAC cannot limit a create by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [tierguard-ledger, tierguard-queues]
    verbs: [get, list, watch, update]
  # The ledger's markers: gated pods that never run.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tierguard-endpoints
  namespace: default
  labels: {app.kubernetes.io/name: tierguard}
rules:
  # The API server's own addresses, which may always send reviews.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tierguard
  namespace: "tierguard-system"
  labels: {app.kubernetes.io/name: tierguard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tierguard}
subjects:
  - {kind: ServiceAccount, name: tierguard, namespace: "tierguard-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tierguard-endpoints
  namespace: default
  labels: {app.kubernetes.io/name: tierguard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tierguard-endpoints}
subjects:
  - {kind: ServiceAccount, name: tierguard, namespace: "tierguard-system"}
