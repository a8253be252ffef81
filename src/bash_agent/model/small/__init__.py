"""Prompting for small models: worked examples, calls as code blocks, grammars and objections."""
