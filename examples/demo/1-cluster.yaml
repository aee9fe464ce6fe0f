# The demo's cluster. The nodes are stand-ins: do not apply this file to a real cluster.
apiVersion: v1
kind: Node
metadata: {name: node-1}
status:
  allocatable: {cpu: "5", memory: 20Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Node
metadata: {name: node-2}
status:
  allocatable: {cpu: "5", memory: 20Gi, pods: "110"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Namespace
metadata:
  name: ml
  labels: {tenant: "true"}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
