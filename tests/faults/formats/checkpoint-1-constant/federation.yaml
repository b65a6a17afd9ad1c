regions:
  a:
  - name: a-1
    key: ed25519:2272f5cd49e2e373ef1b46855e56d42ab721690ce03019a3d71f4ea5bf2984f9
  - name: a-2
    key: ed25519:aac04210f2953261dfdddd4b3b0495b510dd7da176c296a14a27918abbc2c1e3
  b:
  - name: b-1
    key: ed25519:71af4068c9046528f7de29caa71494eb65433de3244c8f5b24654b4c1e0e9478
privacy:
  epsilon: 900.0
  schedule: constant
training:
  rounds: 3
  deadline: 100.0
  grace: 10.0
