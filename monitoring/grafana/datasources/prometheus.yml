# Written by `steelyard render`, which replaces this file.
apiVersion: 1
datasources:
- name: Steelyard
  uid: steelyard
  type: prometheus
  access: proxy
  url: http://prometheus:9090
  isDefault: true
  jsonData:
    timeInterval: 2s
