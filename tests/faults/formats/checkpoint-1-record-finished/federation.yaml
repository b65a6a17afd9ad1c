regions:
  a:
  - name: x
    rows: 900
    key: ed25519:690d75895b0842ddfe41e6df3d15e59a01570d37939700c47c7b4271c77f60dc
  - name: y
    rows: 30
    key: ed25519:34e1c40d25ae8a922208247bda59b898df9ab2128f36c0fb5bf40cd2bb67cd63
privacy:
  epsilon: 900.0
  unit: record
