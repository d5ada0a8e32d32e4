# An App owns a ConfigMap, a Deployment and a Service. Its settings come from a flag service.
controllers:
  - name: apps
    primary: {apiVersion: example.com/v1, kind: App}
    owns:
      - {apiVersion: v1, kind: ConfigMap}
      - {apiVersion: apps/v1, kind: Deployment}
      - {apiVersion: v1, kind: Service}
    template:
      sources:
        flags:
          url: http://127.0.0.1:9000/${object.metadata.name}.json
      children:
        - apiVersion: v1
          kind: ConfigMap
          metadata:
            name: ${object.metadata.name}
          data:
            COLOUR: ${sources.flags.colour}
            FLAGS: ${toJson(sources.flags)}

        - apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: ${object.metadata.name}
          spec:
            # Left out if the App has none, so that an autoscaler can set it.
            replicas: ${object.spec.?replicas}
            selector:
              matchLabels: &labels
                app.kubernetes.io/name: ${object.metadata.name}
            template:
              metadata:
                labels: *labels
                annotations:
                  # The Pods are replaced when the flags change.
                  example.com/flags: ${hash(sources.flags)}
              spec:
                containers:
                  - name: app
                    image: ${object.spec.image}
                    envFrom:
                      - configMapRef:
                          name: ${object.metadata.name}

        - $if: has(object.spec.port)
          apiVersion: v1
          kind: Service
          metadata:
            name: ${object.metadata.name}
          spec:
            selector: *labels
            ports:
              - port: ${object.spec.port}
      status:
        colour: ${sources.flags.colour}
        availableReplicas: ${children.Deployment[?object.metadata.name].status.availableReplicas.orValue(0)}
