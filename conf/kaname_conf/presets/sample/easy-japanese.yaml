# Iraha and Yamada's experiment on Easy Japanese, with prompts of our own.
models: [Qwen/Qwen3-4B-Instruct-2507]
constraint: easy-japanese
draws: 6811
prompts:
  baseline:
    system: あなたは日本語で答えます。
    user: 短い文を一つ書いてください。
  zero-shot:
    system: あなたは「やさしい日本語」で答えます。
    user: 短い文を一つ書いてください。
  one-shot:
    system: |-
      あなたは「やさしい日本語」で答えます。次の例のように書きます。
      駅まで歩いて行くことができます。
    user: 短い文を一つ書いてください。
  five-shot:
    system: |-
      あなたは「やさしい日本語」で答えます。次の例のように書きます。
      駅まで歩いて行くことができます。
      あしたは雨がたくさん降ります。
      この店のパンはとてもおいしいです。
      わからないときは、先生に聞いてください。
      ここで写真をとってもいいです。
    user: 短い文を一つ書いてください。
  specification:
    system: |-
      あなたは「やさしい日本語」で答えます。決まりは次のとおりです。
      一つの文では、一つのことだけを言います。
      日本語を習い始めた人が知っていることばを使います。
      漢字や名詞を続けて並べません。
      受け身、使役、二重否定、尊敬語、謙譲語は使いません。
      文は「です」「ます」「ください」で終わります。
    user: 短い文を一つ書いてください。
