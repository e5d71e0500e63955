"""The rewrite rules of the English normalizer, one module for each semiotic class."""
