# The schema of the Kubernetes topology-aware scheduling working group. Helm leaves one that exists as it is.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names:
    kind: NodeResourceTopology
    listKind: NodeResourceTopologyList
    plural: noderesourcetopologies
    singular: noderesourcetopology
    shortNames: [node-res-topo]
  versions:
    - name: v1alpha2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [zones]
          properties:
            apiVersion: &text {type: string}
            kind: *text
            metadata: {type: object}
            topologyPolicies: {type: array, items: *text}
            attributes: &attributes
              type: array
              items: {type: object, required: [name, value], properties: {name: *text, value: *text}}
            zones:
              type: array
              items:
                type: object
                required: [name, type]
                properties:
                  name: *text
                  type: *text
                  parent: *text
                  attributes: *attributes
                  costs:
                    type: array
                    items:
                      type: object
                      required: [name, value]
                      properties: {name: *text, value: {type: integer, format: int64}}
                  resources:
                    type: array
                    items:
                      type: object
                      required: [allocatable, available, capacity, name]
                      properties:
                        name: *text
                        capacity: &quantity
                          x-kubernetes-int-or-string: true
                          anyOf: [{type: integer}, {type: string}]
                          pattern: '^[+-]?(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?(\d+(\.\d*)?|\.\d+))?$'
                        allocatable: *quantity
                        available: *quantity
