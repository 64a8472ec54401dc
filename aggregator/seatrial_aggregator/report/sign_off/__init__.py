"""A sign-off as text and as a page. `words` is what both say."""
