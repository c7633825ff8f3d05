# Kondo, Kajiwara and Ninomiya: IBM 2 with grow-diag-final, and only their three filters.
aligner: ibm2
deduplicate: false
min_count: 1
grammar_filter: false
threshold: 1.0e-5
