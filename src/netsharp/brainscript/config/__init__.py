"""The outer language: blocks of `key = value`, whose values are text until an action asks for them."""
