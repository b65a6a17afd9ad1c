# yaml-language-server: $schema=../../docs/federation.schema.json
name: agnews

regions: {europe: 6, americas: 4}

privacy:
  epsilon: 1
  unit: record

training:
  rounds: 20

task:
  data: data/agnews.csv
  public_share: 0.2                 # these rows fit the components, and score the model
  header: [topic, title, summary]   # the file has no header row
  label: topic
  classes: {world: 1, sports: 2, business: 3, science: 4}
  columns: {title: text, summary: text}
  encoder: sentence-transformers/all-MiniLM-L6-v2
  components: 32
