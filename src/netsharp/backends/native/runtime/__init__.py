"""The runtime, which loads compiled programs, holds their state and calls them."""
