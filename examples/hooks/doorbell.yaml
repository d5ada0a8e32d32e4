controllers:
  - name: websites
    primary: {apiVersion: example.com/v1, kind: Website}
    owns:
      - {apiVersion: v1, kind: ConfigMap}
      - {apiVersion: apps/v1, kind: Deployment, labelSelector: example.com/website}
    hook:
      url: http://127.0.0.1:9000/sync

  - name: budgets
    primary: {apiVersion: apps/v1, kind: Deployment, labelSelector: example.com/website}
    owns:
      - {apiVersion: policy/v1, kind: PodDisruptionBudget}
    hook:
      url: http://127.0.0.1:9001/sync
      protocol: decorator
