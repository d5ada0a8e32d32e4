apiVersion: example.com/v1
kind: Website
metadata:
  name: hello
spec:
  html: <h1>Hello</h1>
  replicas: 2
