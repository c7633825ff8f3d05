models: [tohoku-nlp/bert-base-japanese-whole-word-masking]
