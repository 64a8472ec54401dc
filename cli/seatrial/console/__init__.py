"""The console: the fleet as live, read-only pages, read with its user's own credentials.

`sources` reads through the ordinary client, and only while a page asks. `views` fills templates
with the HTML report's components. A page's script asks for its own address again every two seconds
and patches itself, so there is no second renderer. `access` decides who may ask at all.
"""
