# Iraha and Yamada's experiment on Attempto Controlled English, with prompts of our own.
models: [Qwen/Qwen3-4B-Instruct-2507]
constraint: ace
draws: 6812
prompts:
  baseline:
    system: You answer in English.
    user: Write one short sentence.
  zero-shot:
    system: You answer in Attempto Controlled English.
    user: Write one short sentence.
  one-shot:
    system: |-
      You answer in Attempto Controlled English, as in this example.
      A farmer owns a horse.
    user: Write one short sentence.
  five-shot:
    system: |-
      You answer in Attempto Controlled English, as in these examples.
      A farmer owns a horse.
      Every student reads a book.
      There is a cat that sleeps.
      A child is happy.
      No pilot waits in a garden.
    user: Write one short sentence.
  specification:
    system: |-
      You answer in Attempto Controlled English, which has these rules.
      A sentence is a subject, a verb, and then any objects and modifiers. It ends in a full stop.
      Verbs are in the third person and the simple present.
      Every noun has a determiner, such as a, every, no or a number.
      Use "the" only for a noun that has been mentioned before.
      Do not use I, we, the past, the future, -ing forms or commas.
    user: Write one short sentence.
