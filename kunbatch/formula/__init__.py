"""Turns the text of formulas into a graph of nodes.

`lower.resolve` and `lower.FormulaResolver` are the entry points. They use `scope` to collect the definitions, `parse`
to build syntax trees, `lookup` to find what each name means, `expand` to evaluate the trees, and `build_node` to create
the nodes.
"""
