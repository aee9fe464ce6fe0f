# Written by manifests/render.sh from the chart. Edit the chart, not this file.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tierguard
  namespace: "tierguard-system"
  labels: {app.kubernetes.io/name: tierguard}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tierguard
      app.kubernetes.io/component: server
  policyTypes: [Ingress]
  ingress:
    # The API server is no pod, so only its addresses can narrow this rule.
    - ports: [{port: webhook}]
    - ports: [{port: ops}]
      from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: ["monitoring"]}
