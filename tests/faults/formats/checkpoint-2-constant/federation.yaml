regions:
  a:
  - name: a-1
    key: ed25519:7f891828c6e03c9bb9e945be097280c9ee3832a032d7e5fd01baf55b74d3f94a
  - name: a-2
    key: ed25519:230b7ebec2d4afe107e2bcc7727bdc8175efe7e23adba06f053a6328c040fd44
  b:
  - name: b-1
    key: ed25519:d2429193803850f7abadce0575557f61f2e7320b012da7a6cc585d9439a366a7
privacy:
  epsilon: 900.0
  schedule: constant
training:
  rounds: 3
  deadline: 100.0
  grace: 10.0
