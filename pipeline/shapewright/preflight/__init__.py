"""Checks the files, commands and envs that a user names, before anything is trained."""
