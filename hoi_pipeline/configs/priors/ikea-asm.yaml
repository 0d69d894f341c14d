# Model-labelled, from the class names alone. The cache keeps the union over all actions.
pick up leg: [leg]
flip table top: [table top, table]
pick up shelf: [shelf]
pick up side panel: [side panel]
pick up front panel: [front panel]
pick up bottom panel: [bottom panel]
pick up back panel: [rear panel]
position the drawer right side up: [box, cabinet]
