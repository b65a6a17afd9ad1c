# yaml-language-server: $schema=../../docs/federation.schema.json
name: hospitals

regions:
  europe:
    - {name: lyon, data: data/lyon.csv, rows: 110}
    - {name: porto, data: data/porto.csv, rows: 90}
    - {name: gdansk, data: data/gdansk.csv, rows: 90}
  americas:
    - {name: lima, data: data/lima.csv, rows: 80}
    - {name: quito, data: data/quito.csv, rows: 80}

privacy:
  epsilon: 1
  unit: record          # five silos are too few to hide a whole one, so hide each patient
  pools: federation     # nobody sees a sum of fewer than all five

training:
  rounds: 20

task:
  test: data/public.csv # gives the columns and their scale, and scores the model
  label: diagnosis
  classes: [benign, malignant]
