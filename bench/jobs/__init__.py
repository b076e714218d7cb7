"""What the contestants do, one file for each library.

A job imports its library only when it is made, so that no process holds another contestant's code.
"""
