# More members, trained for longer.
base: default
members: 5
effort: 1.5
