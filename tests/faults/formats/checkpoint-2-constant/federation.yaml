regions:
  a:
  - name: a-1
    key: ed25519:0a5493f8f017d4fc2f2cef04c1389572975177257069b7327273b7c80597bf0b
  - name: a-2
    key: ed25519:a7caa596d316696584e5a881ca4cc6ed37e6754eb3556971911d7fde25eac72b
  b:
  - name: b-1
    key: ed25519:4dd216e7c2099568b994802a27b978bfbf3d985c165f362c00c8414181c6e5c2
privacy:
  schedule: constant
  epsilon: 900.0
training:
  rounds: 3
  deadline: 100.0
  grace: 10.0
