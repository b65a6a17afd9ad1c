"""Readers, seals, columns and encoders.

`folder` is always the folder of the federation file. Whatever decides the shape or the meaning of
a feature comes from a shared file or from public rows, so a row affects only its own features.
"""
