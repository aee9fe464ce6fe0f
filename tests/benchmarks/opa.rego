# The stateless part of what Tierguard checks in the same benchmark: the class's number and policy,
# and a policy's allowed classes, ceiling and allowed preemption policies. There is no quota.
package system

classes := {"batch": 100, "standard": 1000, "prod": 10000}

spec := input.request.object.spec

deny contains "the class is not allowed" if not classes[spec.priorityClassName]

deny contains "the priority is not the class's" if spec.priority != classes[spec.priorityClassName]

deny contains "the priority is above the ceiling" if spec.priority > classes.prod

deny contains "the preemption policy is not allowed" if {
	not spec.preemptionPolicy in {"PreemptLowerPriority", "Never"}
}

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {
		"uid": input.request.uid,
		"allowed": count(deny) == 0,
		"status": {"message": concat("; ", deny)},
	},
}
