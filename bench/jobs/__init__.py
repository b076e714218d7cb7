"""What the contestants do, one file for each library.

A process imports only its own job's library, so that it holds no other contestant's code. These files
use only fastsgd's public names, and nothing of `data_tools`, so that they run on any version of it.
"""
