# What it takes to run a workload's own image as a Job, and what keeps that from being a way to
# gain privileges. docs/reference/security.md explains the model.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: seatrial-launcher
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete, deletecollection]
  # What goes with a Job. None of it can be read back.
  - apiGroups: [""]
    resources: [configmaps, secrets, services, persistentvolumeclaims]
    verbs: [create, deletecollection]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [create, deletecollection]
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [create, deletecollection]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, deletecollection]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Why a pod was refused, or a volume not mounted.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Why a Job is queued.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list]
  - apiGroups: [scheduling.volcano.sh, scheduling.run.ai]
    resources: [podgroups]
    verbs: [get, list]
---
# It grants nothing. `kubectl apply` deletes no object, so this is how it takes the role away from
# an aggregator that holds it across the cluster, as release 0.1.0 did.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: seatrial-launcher
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: seatrial-launcher
---
# Each namespace in which Jobs may run needs a binding like this one.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: seatrial-launcher
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: seatrial-launcher
subjects:
  - kind: ServiceAccount
    name: seatrial-aggregator
    namespace: seatrial
---
# The aggregator acts on a user's behalf, so the user must be allowed to do the same.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: seatrial-no-escalation
spec:
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      # A spec cannot be changed afterwards.
      - apiGroups: [seatrial.dev]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [certifications, workloadruns]
        scope: "*"
  variables:
    - name: spec
      expression: dyn(object).spec
    - name: options
      expression: >-
        [variables.spec] +
        variables.spec.?categories.orValue([]).filter(c, has(c.options)).map(c, c.options)
    # Without these, a Certification's pods are as the operator's catalog describes them.
    - name: shapesPods
      expression: >-
        variables.options.exists(options, options.exists(field, field in [
          'framework', 'gangScheduler', 'image', 'imagePullSecrets', 'mlnxPerNode',
          'networkAttachments', 'nicResourceName', 'rdmaDeviceAccess', 'resources',
          'runtimeClassName', 'securityContext', 'storageClassName', 'storageSize',
          'workloadMetadata']))
    - name: claimsStorage
      expression: >-
        variables.options.exists(options, options.exists(field,
          field in ['checkpoint', 'storageClassName', 'storageSize']))
  validations:
    - reason: Forbidden
      message: This runs pods as you describe them, so you must be allowed to create jobs here.
      expression: >-
        !variables.shapesPods ||
        authorizer.group('batch').resource('jobs').namespace(request.namespace)
          .check('create').allowed()
    - reason: Forbidden
      message: Its report quotes its pods' logs, so you must be allowed to get pods/log here.
      expression: >-
        !variables.shapesPods ||
        authorizer.group('').resource('pods').subresource('log').namespace(request.namespace)
          .check('get').allowed()
    - reason: Forbidden
      message: config.inline becomes a ConfigMap, so you must be allowed to create configmaps here.
      expression: >-
        !variables.spec.?config.?inline.hasValue() ||
        authorizer.group('').resource('configmaps').namespace(request.namespace)
          .check('create').allowed()
    - reason: Forbidden
      message: Checkpoints need a volume, so you must be allowed to create persistentvolumeclaims here.
      expression: >-
        !variables.claimsStorage ||
        authorizer.group('').resource('persistentvolumeclaims').namespace(request.namespace)
          .check('create').allowed()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: seatrial-no-escalation
spec:
  policyName: seatrial-no-escalation
  validationActions: [Deny]
---
# RBAC cannot say "only its own objects", nor "any namespace but these".
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: seatrial-own-jobs-only
spec:
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: ["", batch, resource.k8s.io, resource.nvidia.com, scheduling.volcano.sh]
        apiVersions: ["*"]
        operations: [CREATE, DELETE]
        resources:
          - computedomains
          - configmaps
          - jobs
          - persistentvolumeclaims
          - podgroups
          - resourceclaimtemplates
          - secrets
          - services
        scope: "*"
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [configmaps]
        resourceNames: [seatrial-checks]
        scope: "*"
  matchConditions:
    - name: by-the-aggregator
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:seatrial-aggregator$')
  variables:
    - name: creates
      expression: "request.operation == 'CREATE' ? request.resource.resource : ''"
    - name: item
      expression: "request.operation == 'CREATE' ? dyn(object) : dyn(oldObject)"
    - name: atHome
      expression: request.userInfo.username.split(':')[2] == request.namespace
    # Results, the fleet's state, its CA and the placeholders' claim: see aggregator-rbac.yaml.
    - name: isNoPartOfAJob
      expression: >-
        variables.creates == 'configmaps' ||
        (variables.atHome && (request.resource.resource == 'configmaps' ||
          variables.creates in ['secrets', 'resourceclaimtemplates']))
  validations:
    - message: The aggregator may not change the site checks, which the agents run as root.
      expression: "!variables.atHome || variables.item.metadata.?name.orValue('') != 'seatrial-checks'"
    - message: The aggregator starts no Job in its own namespace, nor in Kubernetes' own.
      expression: >-
        variables.isNoPartOfAJob || !(variables.atHome || request.namespace.startsWith('kube-'))
    - message: The aggregator may create and delete only what a run of its own owns.
      expression: >-
        variables.isNoPartOfAJob ||
        ('seatrial.dev/run' in variables.item.metadata.?labels.orValue({}) &&
          variables.item.metadata.?ownerReferences.orValue([])
            .exists(owner, owner.apiVersion.startsWith('seatrial.dev/')))
    - message: The aggregator's Jobs run as the default service account, with no token mounted.
      expression: >-
        variables.creates != 'jobs' || (
          variables.item.spec.template.spec.?serviceAccountName.orValue('default') == 'default' &&
          !variables.item.spec.template.spec.?automountServiceAccountToken.orValue(true))
    - message: The aggregator may create only headless Services and opaque Secrets.
      expression: >-
        (variables.creates != 'services' || (
          variables.item.spec.?clusterIP.orValue('') == 'None' &&
          !has(variables.item.spec.externalIPs))) &&
        (variables.creates != 'secrets' || variables.atHome || variables.item.type == 'Opaque')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: seatrial-own-jobs-only
spec:
  policyName: seatrial-own-jobs-only
  validationActions: [Deny]
