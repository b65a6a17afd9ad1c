# Written by `steelyard render`, which replaces this file.
apiVersion: v1
kind: Namespace
metadata:
  name: steelyard-demo
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
