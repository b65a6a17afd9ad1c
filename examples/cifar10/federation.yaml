# yaml-language-server: $schema=../../docs/federation.schema.json
name: cifar10

regions: {europe: 3, americas: 2}

privacy:
  epsilon: 2
  unit: record
  pools: federation

training:
  rounds: 20

task:
  data: data            # data/train/airplane/*.jpg, ..., data/test/truck/*.jpg
  encoder: microsoft/resnet-50
  components: 32
