# Refused: `prod` is above the tenants' ceiling.
apiVersion: v1
kind: Pod
metadata: {name: train-urgently, namespace: ml}
spec:
  priorityClassName: prod
  restartPolicy: Never
  containers:
    - name: train
      image: registry.k8s.io/pause:3.10
      resources: {requests: {cpu: "1"}}
