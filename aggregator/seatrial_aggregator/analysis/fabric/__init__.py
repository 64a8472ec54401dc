"""What the files of the fabric's own tools say: links, error counters and perftest runs.

Each file is judged alone. Then `fabric_joins` fills in what one file lacks from the others.
"""
