apiVersion: example.com/v1
kind: App
metadata:
  name: shop
spec:
  image: nginx:1.27
  replicas: 2
  port: 80
