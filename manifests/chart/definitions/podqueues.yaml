apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podqueues.tierguard.dev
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
    kind: PodQueue
    listKind: PodQueueList
    plural: podqueues
    singular: podqueue
    shortNames: [pqueue]
    categories: [tierguard]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Cohort
          type: string
          jsonPath: .spec.cohort
        - name: Pending
          type: integer
          jsonPath: .status.pending
        - name: Reserved
          type: integer
          jsonPath: .status.reserved
        - name: Admitted
          type: integer
          jsonPath: .status.admitted
        - name: Usage
          type: string
          jsonPath: .status.usage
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
            Holds the new pods of some namespaces behind a scheduling gate until there is
            quota for them, borrowing and preempting where allowed.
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
              description: Whose pods wait, and for what.
              type: object
              required: [namespaceSelector, flavors]
              properties:
                namespaceSelector:
                  description: >-
                    The namespaces whose pods are queued. Of several queues that select a
                    pod, the first by name takes it.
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
                cohort:
                  description: >-
                    Queues of one cohort lend each other the quota that they do not use.
                  type: string
                  maxLength: 253
                flavors:
                  description: >-
                    The kinds of node that pods may be admitted to, in order of preference.
                  type: array
                  minItems: 1
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, nominalQuota]
                    properties:
                      name:
                        description: >-
                          The value of the label tierguard.dev/flavor on admitted pods. A
                          cohort lends between flavors of the same name.
                        type: string
                        maxLength: 63
                        pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      nodeLabels:
                        description: >-
                          Added to an admitted pod's node selector. A pod whose own selector
                          or affinity contradicts them skips the flavor.
                        type: object
                        maxProperties: 32
                        additionalProperties:
                          type: string
                      tolerations:
                        description: Added to an admitted pod.
                        type: array
                        maxItems: 32
                        items:
                          type: object
                          properties:
                            key:
                              description: >-
                                The taint's key. Empty, with the operator Exists, it matches
                                every taint.
                              type: string
                            operator:
                              description: Equal, the default, compares the value. Exists
                                matches any.
                              type: string
                              enum: [Equal, Exists]
                            value:
                              description: The taint's value.
                              type: string
                            effect:
                              description: The taint's effect. Absent, it matches all.
                              type: string
                              enum: [NoSchedule, PreferNoSchedule, NoExecute]
                            tolerationSeconds:
                              description: How long a NoExecute taint is tolerated. Absent,
                                for ever.
                              type: integer
                              format: int64
                      nominalQuota:
                        description: >-
                          The queue's own quota, by ResourceQuota's keys for pods, such as
                          requests.cpu. Each is a quantity (4, 0.5, 2Ti).
                        type: object
                        minProperties: 1
                        maxProperties: 32
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                      borrowingLimit:
                        description: >-
                          The most that the queue may borrow from its cohort on top of nominalQuota.
                          A key that is absent has no limit.
                        type: object
                        maxProperties: 32
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                      lendingLimit:
                        description: >-
                          The most of nominalQuota that the cohort may borrow. For a key that
                          is absent, all of it.
                        type: object
                        maxProperties: 32
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                flavorFungibility:
                  description: Whether to settle for a flavor or look at the next.
                  type: object
                  properties:
                    whenCanBorrow:
                      description: What to do when the pod fits a flavor only by borrowing.
                      type: string
                      default: MayStopSearch
                      enum: [MayStopSearch, TryNextFlavor]
                    whenCanPreempt:
                      description: What to do when the pod fits a flavor only by preempting.
                      type: string
                      default: TryNextFlavor
                      enum: [MayStopSearch, TryNextFlavor]
                preemption:
                  description: Which admitted pods a waiting pod may displace.
                  type: object
                  properties:
                    withinQueue:
                      description: Which pods of this queue.
                      type: string
                      default: Never
                      enum: [Never, LowerPriority]
                    reclaimWithinCohort:
                      description: >-
                        Which pods of the cohort's queues that are above their nominal quota.
                      type: string
                      default: Never
                      enum: [Never, LowerPriority, Any]
                admissionChecks:
                  description: >-
                    Checks that must pass between reserving a pod's quota and admitting it.
                  type: array
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name:
                        description: >-
                          The check's controller answers through the pod condition checks.tierguard.dev/NAME.
                        type: string
                        maxLength: 63
                        pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      delaysPreemption:
                        description: No victim is touched until this check passes.
                        type: boolean
                        default: false
            status:
              description: What Tierguard last observed.
              type: object
              properties:
                observedGeneration:
                  description: The generation that this status describes.
                  type: integer
                  format: int64
                conditions:
                  description: Ready is true once the queue admits pods by this generation.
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
                pending:
                  description: How many pods wait for quota.
                  type: integer
                reserved:
                  description: How many pods hold quota and wait for checks or victims.
                  type: integer
                admitted:
                  description: How many admitted pods are charged.
                  type: integer
                usage:
                  description: The usage of each flavor, in one line.
                  type: string
                flavors:
                  description: The usage of each flavor.
                  type: array
                  maxItems: 32
                  items:
                    type: object
                    required: [name]
                    properties:
                      name:
                        description: The flavor's name.
                        type: string
                      used:
                        description: What is charged.
                        type: object
                        additionalProperties:
                          type: string
                      borrowed:
                        description: The part of that above the nominal quota.
                        type: object
                        additionalProperties:
                          type: string
