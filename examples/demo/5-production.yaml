apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout, namespace: shop}
spec:
  replicas: 4
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      priorityClassName: prod
      containers:
        - name: checkout
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: "1"}}
