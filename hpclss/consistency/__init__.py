"""Checks of inputs against each other and against linear theory, which take milliseconds.

A check raises ValueError on solid evidence of a mistake, naming the likely cause, and returns cautions on weaker
evidence. Where the input cannot settle a question, it says nothing.
"""
