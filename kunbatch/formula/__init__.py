"""From the text of formulas to the graph."""
