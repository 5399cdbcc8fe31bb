# Lets numapin publish with its node's own kubelet credentials, so that no secret is handed out.
# A server-side apply takes both verbs. Nothing can be read, listed or deleted.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: numapin}
rules:
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: numapin}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: numapin}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
# RBAC cannot say "only its own", so this does. It needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: numapin}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [topology.node.k8s.io]
        apiVersions: ["*"]
        resources: [noderesourcetopologies]
        operations: [CREATE, UPDATE]
  matchConditions:
    - {name: nodes, expression: "'system:nodes' in request.userInfo.groups"}
  validations:
    - expression: "request.userInfo.username == 'system:node:' + object.metadata.name"
      message: a node may publish only its own topology; check host.name in numapin's config
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: numapin}
spec:
  policyName: numapin
  validationActions: [Deny]
