"""The write loop, and the operations that every API is built on."""
