regions:
  a:
  - name: a-1
    key: ed25519:a024ef5660c0c12e3029d31921ff5448d5242978e671ddc6e54fabd0c7524267
  - name: a-2
    key: ed25519:4a9084a164bb0cd9a13d1566e930cbacdc21cdf76a44f9f636232d88b993734a
  b:
  - name: b-1
    key: ed25519:562a3426eb39782b4a3bbd875708dafc56072705cb15f4602dd90e47319772a6
privacy:
  schedule: constant
  epsilon: 900.0
training:
  rounds: 3
  deadline: 100.0
  grace: 10.0
