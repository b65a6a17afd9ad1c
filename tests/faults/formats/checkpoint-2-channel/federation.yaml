regions:
  a:
  - name: a-1
    key: ed25519:c5c4e43a0bae5193020a9a02a5d2f32de675680796f9f3be8ec1937da6385d0e
  - name: a-2
    key: ed25519:5c5c57729616d853a74a5228553a8310d195c86345d9aa43f162f44c7705976b
  b:
  - name: b-1
    key: ed25519:f97569b98d287cec57c41fffca487434134c3c6d697d254205535d73ec8a9210
privacy:
  schedule: channel
  epsilon: 900.0
training:
  rounds: 3
  deadline: 100.0
  grace: 10.0
