"""Inspects a live env, to write the YAML that declares it or to check such a declaration."""
