regions:
  a:
  - name: a-1
    key: ed25519:bfbbbc7b65c49a751fbb6f3770a0aa17582bdcc7155e25985a485627550a2fd6
  - name: a-2
    key: ed25519:379d5f3d1b3c0261fda572f31479c6005242b7bafeb15bb0f321ae1f865f123a
privacy:
  epsilon: 1.0
training:
  rounds: 3
  deadline: 100.0
  grace: 10.0
