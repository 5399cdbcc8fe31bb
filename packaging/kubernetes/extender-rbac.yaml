# For the user of `numapin extender`. It reads pods and topologies, and binds pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: numapin-extender}
rules:
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: numapin-extender}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: numapin-extender}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: numapin-extender}
