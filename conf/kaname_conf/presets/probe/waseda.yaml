models: [nlp-waseda/roberta-base-japanese-with-auto-jumanpp]
