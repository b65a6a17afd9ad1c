regions:
  a:
  - name: x
    rows: 900
    key: ed25519:36b4569172314e94a6c886e6f8d9d8ab8f8c4a753471059e42c8c81b8b759472
  - name: y
    rows: 30
    key: ed25519:b708e777e28c417ea6b6ae8ff4453037eadd9157928d9af5116293ee7669a182
privacy:
  epsilon: 900.0
  unit: record
