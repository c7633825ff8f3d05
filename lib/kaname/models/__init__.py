"""What the model jobs share. `checkpoint`, `held` and `settings` import no torch."""
