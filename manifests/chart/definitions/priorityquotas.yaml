apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: priorityquotas.tierguard.dev
  labels:
    app.kubernetes.io/name: tierguard
    app.kubernetes.io/component: definitions
  # Deleting a definition deletes every object of its kind, so no tool may do that in passing.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: tierguard.dev
  scope: Cluster
  names:
    kind: PriorityQuota
    listKind: PriorityQuotaList
    plural: priorityquotas
    singular: priorityquota
    shortNames: [pquota]
    categories: [tierguard]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Mode
          type: string
          jsonPath: .spec.mode
        - name: Per
          type: string
          jsonPath: .spec.per
        - name: Fullest
          type: string
          jsonPath: .status.fullest
        - name: Within-Limits
          type: string
          jsonPath: .status.conditions[?(@.type=="WithinLimits")].status
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].reason
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          description: >-
            Limits how much the pods in a range of priorities may take, across the cluster
            or in each namespace. Only growth is checked, and nothing is evicted.
          type: object
          required: [spec]
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              description: The tiers and whom they bind.
              type: object
              required: [tiers]
              properties:
                mode:
                  description: >-
                    Enforce refuses. Warn admits, warns and records. Audit admits and records.
                    Outside Enforce no pod is changed.
                  type: string
                  default: Enforce
                  enum: [Enforce, Warn, Audit]
                namespaceSelector:
                  description: >-
                    The namespaces whose pods are charged. Absent or empty, it is all of them.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties: &selector
                    matchLabels:
                      description: Labels that must all be present, with these values.
                      type: object
                      maxProperties: 32
                      additionalProperties:
                        type: string
                    matchExpressions:
                      description: Requirements that must all hold.
                      type: array
                      maxItems: 32
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key:
                            description: The label's key.
                            type: string
                          operator:
                            description: How the label relates to the values.
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            description: >-
                              At least one for In and NotIn, none for Exists and DoesNotExist.
                            type: array
                            maxItems: 1024
                            items:
                              type: string
                per:
                  description: >-
                    With Cluster the selected namespaces share the limits. With Namespace
                    each gets them.
                  type: string
                  default: Cluster
                  enum: [Cluster, Namespace]
                daemonSets:
                  description: >-
                    With Count the pods of DaemonSets are charged but never refused, so that
                    new nodes get their agents. With Enforce they are refused like any other.
                  type: string
                  default: Count
                  enum: [Count, Enforce]
                capacity:
                  description: >-
                    What 100% is. By default, the allocatable resources of all Ready, uncordoned
                    nodes.
                  type: object
                  properties:
                    nodeSelector:
                      description: >-
                        The nodes that count. A pod whose node selector or required affinity
                        contradicts this is outside the quota.
                      type: object
                      x-kubernetes-map-type: atomic
                      properties: *selector
                    minimum:
                      description: >-
                        A floor under the capacity, with the keys of hard. On an autoscaled
                        pool give the pool's maximum, since an autoscaler never sees a refused
                        pod.
                      type: object
                      maxProperties: 32
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                tiers:
                  description: >-
                    A pod is charged to every tier whose range holds its priority, and must
                    fit in all of them.
                  type: array
                  minItems: 1
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, hard]
                    properties:
                      name:
                        description: Names the tier in refusals, status and metrics.
                        type: string
                        minLength: 1
                        maxLength: 63
                      from:
                        description: >-
                          The lowest priority that is charged, inclusive. Absent, there is
                          no lower end.
                        type: object
                        x-kubernetes-validations: &oneOfNameAndValue
                          - rule: has(self.name) != has(self.value)
                            message: give exactly one of name and value
                        properties: &level
                          name:
                            description: >-
                              A PriorityClass. While it does not exist, the rule that names
                              it is skipped and the object is not Ready.
                            type: string
                            minLength: 1
                            maxLength: 253
                          value:
                            description: A priority.
                            type: integer
                            format: int32
                            minimum: -2147483648
                            maximum: 2000000000
                      upTo:
                        description: >-
                          The highest priority that is charged, inclusive. Absent, it is 1000000000,
                          below the system classes.
                        type: object
                        x-kubernetes-validations: *oneOfNameAndValue
                        properties: *level
                      refuseUpTo:
                        description: >-
                          The highest priority that is refused, inclusive. Pods above it are
                          charged but always admitted. Absent, any pod of the tier may be
                          refused.
                        type: object
                        x-kubernetes-validations: *oneOfNameAndValue
                        properties: *level
                      hard:
                        description: >-
                          The limits, by ResourceQuota's keys for pods, such as requests.cpu,
                          limits.memory, requests.nvidia.com/gpu and pods. Each is a quantity
                          (4, 0.5, 2Ti) or a percentage of the capacity (60%).
                        type: object
                        minProperties: 1
                        maxProperties: 32
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
            status:
              description: What Tierguard last observed.
              type: object
              properties:
                observedGeneration:
                  description: The generation that this status describes.
                  type: integer
                  format: int64
                conditions:
                  description: >-
                    Ready is true once every replica enforces this generation. WithinLimits
                    is false while a tier is over a limit.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type:
                        description: The condition's name.
                        type: string
                      status:
                        description: Whether it holds.
                        type: string
                        enum: ['True', 'False', Unknown]
                      observedGeneration:
                        description: The generation that it was judged at.
                        type: integer
                        format: int64
                      lastTransitionTime:
                        description: When its status last changed.
                        type: string
                        format: date-time
                      reason:
                        description: The cause, in one word.
                        type: string
                      message:
                        description: The cause, in a sentence.
                        type: string
                resolvedLevels:
                  description: >-
                    The value of each PriorityClass that a level names. A deleted class keeps
                    its last value.
                  type: object
                  additionalProperties:
                    type: integer
                    format: int32
                capacity:
                  description: What 100% is now, by resource.
                  type: object
                  additionalProperties:
                    type: string
                fullest:
                  description: The tier and resource closest to their limit.
                  type: string
                tiers:
                  description: The limits and usage of each tier.
                  type: array
                  maxItems: 32
                  items:
                    type: object
                    required: [name]
                    properties:
                      name:
                        description: The tier's name.
                        type: string
                      hard:
                        description: The limits, with percentages worked out.
                        type: object
                        additionalProperties:
                          type: string
                      used:
                        description: What is charged, over all selected namespaces.
                        type: object
                        additionalProperties:
                          type: string
                      namespaces:
                        description: The fullest namespaces, when the limits are per namespace.
                        type: array
                        items:
                          type: object
                          required: [name]
                          properties:
                            name:
                              description: The namespace's name.
                              type: string
                            used:
                              description: What is charged in it.
                              type: object
                              additionalProperties:
                                type: string
