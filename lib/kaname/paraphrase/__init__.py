"""Paraphrases by bilingual pivoting (Kondo, Kajiwara and Ninomiya)."""
