# How much of the pool each tier may take. Pair it with a ceiling (priority-policy.yaml): a tier
# binds only those who cannot name a higher class.
apiVersion: tierguard.dev/v1alpha1
kind: PriorityQuota
metadata: {name: headroom}
spec:
  mode: Enforce                       # or Warn, or Audit
  per: Cluster
  capacity:                           # 100% is what these nodes offer,
    nodeSelector: {matchLabels: {pool: general}}
    minimum: {requests.cpu: "100"}    # or this if it is more: an autoscaled pool's maximum
  tiers:
    - name: low
      upTo: {name: batch}             # this priority and all below it
      hard: {requests.cpu: 60%, requests.nvidia.com/gpu: "4", pods: "500"}
    - name: keep-room                 # counts every pod, but refuses only batch and below
      refuseUpTo: {name: batch}
      hard: {requests.cpu: 85%}
    - name: standard
      from: {name: standard}
      upTo: {name: standard}
      hard: {requests.memory: 2Ti}
---
# Pods that cannot be scheduled are charged too, so cap each tenant, or one could fill the tier.
apiVersion: tierguard.dev/v1alpha1
kind: PriorityQuota
metadata: {name: tenant-share}
spec:
  namespaceSelector: {matchLabels: {tenant: "true"}}
  per: Namespace
  tiers:
    - name: low
      upTo: {name: batch}
      hard: {requests.cpu: "20", pods: "200"}
