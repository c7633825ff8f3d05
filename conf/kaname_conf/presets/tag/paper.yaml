# Szécsényi and Virág: huBERT on the functions of Hungarian imperatives.
model: SZTAKI-HLT/hubert-base-cc
lengths: [64, 128, 256, 512]
overlaps: [0.5]
folds: 10
epochs: 4
batch_size: 32
learning_rate: 5e-5
