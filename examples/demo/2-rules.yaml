# The classes are in ../priority-classes.yaml.
apiVersion: tierguard.dev/v1alpha1
kind: PriorityQuota
metadata: {name: batch-share}
spec:
  capacity:
    minimum: {requests.cpu: "10"}
  tiers:
    - name: low
      upTo: {name: batch}
      hard: {requests.cpu: 60%}
---
# Without a ceiling, a tenant could leave the tier by naming a higher class.
apiVersion: tierguard.dev/v1alpha1
kind: PriorityPolicy
metadata: {name: batch-only}
spec:
  namespaceSelector: {matchLabels: {tenant: "true"}}
  defaultClassName: batch
  maxPriority: {name: batch}
