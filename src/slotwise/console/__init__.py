"""The web pages. They are drawn on the server, and call the same operations as the APIs."""
