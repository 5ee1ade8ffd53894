"""The Horizon plugin. It shows what the API says, and asks with the user's own token.

It runs without Neutron, so of our code it imports only `client` and `model`.
"""
