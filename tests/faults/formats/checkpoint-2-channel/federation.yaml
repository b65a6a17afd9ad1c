regions:
  a:
  - name: a-1
    key: ed25519:ea7225e3b9f56da3b58ed0efce83c8f4c44bd67efa162307a592e8935c39034b
  - name: a-2
    key: ed25519:852a15ccd7496b83550edc82882f9c317679f08781aeedcdcbfc7f1d3cdc6551
  b:
  - name: b-1
    key: ed25519:79a17db598215bb0d2a96d0265f29073d79843bfdb148cf2a691e121ffe62cc6
privacy:
  epsilon: 900.0
  schedule: channel
training:
  rounds: 3
  deadline: 100.0
  grace: 10.0
