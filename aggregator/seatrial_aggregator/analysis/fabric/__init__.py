"""What the files of the fabric's own tools say: links, error counters and perftest runs.

Each file is judged alone. Then `fabric_joins` lets each tell what the others lack.
"""
