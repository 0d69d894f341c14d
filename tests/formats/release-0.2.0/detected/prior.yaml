drink: [cup]
read: [book]
