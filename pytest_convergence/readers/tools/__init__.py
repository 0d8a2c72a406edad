"""A reader for each tool that writes results in a format of its own.

A tool's JSON is recognised by any one of its `SIGNS`. A sign lists the paths that must exist, in
which `*` stands for an entry of a list.
"""
