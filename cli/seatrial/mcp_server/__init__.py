"""A read-only MCP server. It is a client of the aggregator like any other command.

`tools` ask for documents, `answers` makes one safe and small enough for a language model, and
`server` is all that knows the SDK.
"""
