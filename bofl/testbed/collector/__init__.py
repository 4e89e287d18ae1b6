"""Takes pushes from agents and servers, and stores each record once."""
