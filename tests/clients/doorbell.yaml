# yaml-language-server: $schema=../../doorbell.schema.json
auth:
  tokens:
    - {name: tests, file: token, allow: [trigger, read, admin]}
caches:
  # So short a history that a reader who pauses loses its cursor.
  - {apiVersion: v1, kind: ConfigMap, name: notes, labelSelector: test=clients, feedHistory: 16Ki}
controllers:
  # An App without a size fails.
  - name: apps
    primary: {apiVersion: example.com/v1, kind: App, labelSelector: test=clients}
    owns:
      - {apiVersion: v1, kind: Secret}
    reportStatus: false
    template:
      children:
        - apiVersion: v1
          kind: Secret
          metadata: {name: "${object.metadata.name}"}
          stringData: {size: "${object.spec.size}"}
receivers:
  - {name: pushes, sender: bearer, secretFile: token, controller: apps}
