# yaml-language-server: $schema=../../docs/federation.schema.json
name: lora

regions: {main: 4}

privacy:
  epsilon: 3
  unit: record

training:
  rounds: 8

task:
  data: data/agnews.csv
  public_share: 0.2   # these rows score the model
  model: task.py:Classifier
  loader: task.py:load
