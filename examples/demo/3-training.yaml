# The demo creates this pod ten times. It names no class, so the policy makes it `batch`.
apiVersion: v1
kind: Pod
metadata: {generateName: train-, namespace: ml}
spec:
  restartPolicy: Never
  containers:
    - name: train
      image: registry.k8s.io/pause:3.10
      resources: {requests: {cpu: "1"}}
