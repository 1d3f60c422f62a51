"""An interactive explorer for L2. `experiment` trains, `figure` plots, and `widget` adds the controls."""
