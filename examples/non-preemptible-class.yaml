# For long jobs that cannot checkpoint: they displace no pod, and the scheduler does not displace
# them. With `NonPreemptible` and `PreemptLowerPriority` they could displace lower pods.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: long-running
  annotations: {tierguard.dev/preemption-policy: NonPreemptiblePreemptNever}
value: 90
preemptionPolicy: Never
