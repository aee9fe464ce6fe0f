# An ordinary ResourceQuota. Tierguard enforces those with a PriorityClass scope, by Kubernetes'
# own rules and in its words.
apiVersion: v1
kind: ResourceQuota
metadata: {name: standard-pods, namespace: default}
spec:
  hard: {requests.cpu: "8", pods: "20"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [standard]}
