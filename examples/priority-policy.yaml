# Who may use which priority, in namespaces labelled tenant=true.
apiVersion: tierguard.dev/v1alpha1
kind: PriorityPolicy
metadata: {name: tenants}
spec:
  mode: Enforce                       # or Warn, or Audit
  namespaceSelector: {matchLabels: {tenant: "true"}}
  defaultClassName: batch             # for pods that name no class
  allowedClassNames: [batch, standard]
  maxPriority: {name: standard}       # inclusive; {value: 1000} says the same
  allowedPreemptionPolicies: [Never, PreemptLowerPriority]
  minRuntime: 10m                     # a pod is not preempted in its first ten minutes,
  yieldTo: {name: prod}               # except for a pod of this priority or above
  evictionThresholds:                 # the descheduler may evict only pods below `standard`
    - users: ["system:serviceaccount:kube-system:descheduler"]
      threshold: {name: standard}
