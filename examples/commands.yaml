# yaml-language-server: $schema=../docs/manifest.schema.json
# Three plain programs work on one text at once, each in a sandbox. No model and no key:
#   agents-run swarm examples/commands.yaml --input "the quick brown fox"
version: 2
goal: Shout a text, count its words and find the longest
pattern: parallel

agents:
  shout:
    command: [tr, a-z, A-Z]
  count:
    command: [awk, '{ words += NF } END { print words + 0, "words" }']
  longest:
    command: [awk, '{ for (i = 1; i <= NF; i++) if (length($i) > length(best)) best = $i } END { print best }']
