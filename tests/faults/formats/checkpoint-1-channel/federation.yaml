regions:
  a:
  - name: a-1
    key: ed25519:36b562fc96497b9a4d889f69848e4053214a46ca5b87f4095252e6c11dd3666a
  - name: a-2
    key: ed25519:83c49856ab7bce05dfa480c98903aa742589bf1c8ed98c43575813a3684b2176
  b:
  - name: b-1
    key: ed25519:d5f5ab95a279792f5f0359190649db487dc8fe20e58921205ec91926df246c9f
privacy:
  epsilon: 900.0
  schedule: channel
training:
  rounds: 3
  deadline: 100.0
  grace: 10.0
