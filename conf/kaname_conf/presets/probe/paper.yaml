# Koyano, Yanaka, Mineshima and Bekki. The first model needs nothing more; the second needs Juman++.
models:
  - tohoku-nlp/bert-base-japanese-whole-word-masking
  - nlp-waseda/roberta-base-japanese-with-auto-jumanpp
