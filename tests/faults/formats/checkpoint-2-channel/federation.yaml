regions:
  a:
  - name: a-1
    key: ed25519:4a870c3bea10bdc0ebc39634aa0afeee11223dbc0f24c38d9c28507d7243e2ae
  - name: a-2
    key: ed25519:979a50cfcbfdf6843af6dad7f068d9898ed7b38a3b36a6540db699b3b0551208
  b:
  - name: b-1
    key: ed25519:c9282715b5185646f64ba904c4f0ee98bb30ee5ef4bf2098866618e009ab031c
privacy:
  schedule: channel
  epsilon: 900.0
training:
  rounds: 3
  deadline: 100.0
  grace: 10.0
