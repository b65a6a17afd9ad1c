regions:
  a:
  - name: a-1
    key: ed25519:6639c322f1fb992892815bd4f77aac50010455c15f88ff6397cfb82437d6300a
  - name: a-2
    key: ed25519:e7052ed05d24a7fa0de6e5ebf2f5e68aab2a8cfd5c1e3e4f4a3cd747dfc58663
privacy:
  epsilon: 1.0
training:
  rounds: 3
  deadline: 100.0
  grace: 10.0
