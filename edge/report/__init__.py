"""The verdict as JSON, a terminal table and a web page."""
