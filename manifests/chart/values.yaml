# Build the image from the Dockerfile and put it where the nodes can pull it.
image: tierguard:0.1.0
imagePullSecrets: []

# Caps the mode of every rule. Below Enforce nothing is refused, and every entry fails open.
maxMode: Enforce
# What happens to a tenant's new pod while no replica answers: Fail or Ignore.
failurePolicy: Fail
# Pods here are counted, but never refused or changed. Tierguard's own namespace is always added.
exemptNamespaces: [kube-system, cert-manager]
# The users that preempt pods.
schedulerUsers: ["system:kube-scheduler"]
# The mode of ResourceQuotas that have a PriorityClass scope.
resourceQuotaMode: Enforce
# How long a queue waits for a refused eviction before it deletes a pod that holds borrowed quota.
reclaimDeadline: 5m

# Address ranges that may always send reviews.
trustedCallers: []
# In PEM. When set, a caller must present a client certificate that this authority signed.
clientCA: ""
# In PEM. When set, cert-manager is not used, and you provide the Secret tierguard-tls.
caBundle: ""

# On an IPv6 cluster, "::".
host: 0.0.0.0
port: 8443
replicas: 2
resources:
  requests: {cpu: 250m, memory: 320Mi}
  limits: {memory: 1Gi}
nodeSelector: {kubernetes.io/os: linux}
tolerations: []

networkPolicy:
  enabled: false
  # The address ranges that the API server's calls come from. Empty: any address.
  apiServerCIDRs: []
  # The namespaces that may read metrics and the status page.
  opsNamespaces: [monitoring]

# Keeps pods off system-cluster-critical and system-node-critical, even while Tierguard is down.
systemClasses:
  enabled: false
  # The namespaces that may use them, beside the exempt ones.
  namespaces: []
