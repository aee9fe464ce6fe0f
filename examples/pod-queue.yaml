# Two teams whose pods wait for room, borrow each other's idle quota, and give it back.
apiVersion: tierguard.dev/v1alpha1
kind: PodQueue
metadata: {name: team-a}
spec:
  namespaceSelector: {matchLabels: {team: a}}
  cohort: research
  flavors:                            # in order of preference
    - name: standard
      nodeLabels: {pool: standard}
      nominalQuota: {requests.cpu: "8"}
      borrowingLimit: {requests.cpu: "4"}
      lendingLimit: {requests.cpu: "6"}
    - name: spot
      nodeLabels: {pool: spot}
      tolerations: [{key: spot, operator: Exists}]
      nominalQuota: {requests.cpu: "16"}
  flavorFungibility: {whenCanBorrow: MayStopSearch, whenCanPreempt: TryNextFlavor}
  preemption: {withinQueue: LowerPriority, reclaimWithinCohort: Any}
---
apiVersion: tierguard.dev/v1alpha1
kind: PodQueue
metadata: {name: team-b}
spec:
  namespaceSelector: {matchLabels: {team: b}}
  cohort: research
  flavors:
    - name: standard
      nodeLabels: {pool: standard}
      nominalQuota: {requests.cpu: "8"}
  preemption: {reclaimWithinCohort: Any}
  # Pods wait, and no victim is touched, until a controller of yours sets the pod condition
  # checks.tierguard.dev/budget to True.
  admissionChecks:
    - {name: budget, delaysPreemption: true}
