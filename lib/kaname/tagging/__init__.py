"""Fine-tuning sweeps over sequence length, and the tagger that they lead to."""
