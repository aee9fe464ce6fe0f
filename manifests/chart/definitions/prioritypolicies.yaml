apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: prioritypolicies.tierguard.dev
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
    kind: PriorityPolicy
    listKind: PriorityPolicyList
    plural: prioritypolicies
    singular: prioritypolicy
    shortNames: [ppol]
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
        - name: Default
          type: string
          jsonPath: .spec.defaultClassName
        - name: Violating
          type: integer
          jsonPath: .status.violatingPods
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
            Says which priorities the pods of some namespaces may use, and how they are protected
            from preemption and eviction. Every policy that selects a pod must pass.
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
              description: The rules. Each is optional.
              type: object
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
                    The namespaces that the policy covers. Absent or empty, it covers all
                    of them.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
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
                defaultClassName:
                  description: >-
                    The PriorityClass given to pods that name none. Of several policies with
                    a default, the first by name wins.
                  type: string
                  minLength: 1
                  maxLength: 253
                allowedClassNames:
                  description: >-
                    The only PriorityClasses that pods may use. A pod left with no class fails
                    this rule.
                  type: array
                  maxItems: 256
                  items:
                    type: string
                    minLength: 1
                    maxLength: 253
                maxPriority:
                  description: The highest priority that pods may have, inclusive.
                  type: object
                  x-kubernetes-validations: &oneOfNameAndValue
                    - rule: has(self.name) != has(self.value)
                      message: give exactly one of name and value
                  properties: &level
                    name:
                      description: >-
                        A PriorityClass. While it does not exist, the rule that names it is
                        skipped and the object is not Ready.
                      type: string
                      minLength: 1
                      maxLength: 253
                    value:
                      description: A priority.
                      type: integer
                      format: int32
                      minimum: -2147483648
                      maximum: 2000000000
                allowedPreemptionPolicies:
                  description: >-
                    The only preemption policies that pods may have. Absent, all four are
                    allowed.
                  type: array
                  maxItems: 4
                  items:
                    type: string
                    enum: [PreemptLowerPriority, Never, NonPreemptible, NonPreemptiblePreemptNever]
                minRuntime:
                  description: >-
                    For this long after it is scheduled, a pod is not preempted, nor evicted
                    by the callers in evictionThresholds. A duration such as 90s, 10m or 1h30m.
                  type: string
                  maxLength: 64
                yieldTo:
                  description: >-
                    Preemptors of this priority and above override minRuntime and non-preemptible
                    classes. Absent, only system-critical pods do.
                  type: object
                  x-kubernetes-validations: *oneOfNameAndValue
                  properties: *level
                evictionThresholds:
                  description: >-
                    Limits on whom certain callers, such as the descheduler, may evict. Other
                    callers are not affected.
                  type: array
                  maxItems: 32
                  items:
                    type: object
                    properties:
                      users:
                        description: The user names that this threshold binds.
                        type: array
                        maxItems: 32
                        items:
                          type: string
                          minLength: 1
                      groups:
                        description: The groups whose members this threshold binds.
                        type: array
                        maxItems: 32
                        items:
                          type: string
                          minLength: 1
                      strategies:
                        description: >-
                          The descheduler's strategies that this threshold binds. Absent,
                          it binds all.
                        type: array
                        maxItems: 32
                        items:
                          type: string
                          minLength: 1
                      threshold:
                        description: >-
                          The callers may evict only pods strictly below this priority. Absent,
                          it is system-critical.
                        type: object
                        x-kubernetes-validations: *oneOfNameAndValue
                        properties: *level
            status:
              description: What Tierguard last observed.
              type: object
              properties:
                observedGeneration:
                  description: The generation that this status describes.
                  type: integer
                  format: int64
                conditions:
                  description: Ready is true once every rule is in force.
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
                violatingPods:
                  description: >-
                    How many existing pods break the policy. They are left running.
                  type: integer
