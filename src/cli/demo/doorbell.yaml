controllers:
  - name: apps
    primary: {apiVersion: example.com/v1, kind: App}
    owns:
      - {apiVersion: v1, kind: ConfigMap}
    template:
      sources:
        flags: {url: "FLAG_SERVICE/flags/${object.metadata.name}"}
      children:
        - apiVersion: v1
          kind: ConfigMap
          metadata: {name: "${object.metadata.name}"}
          data: {colour: "${sources.flags.colour}"}
      status: {colour: "${sources.flags.colour}"}
