# More and wider members, each trained on nine tenths of the clips, trained for longer.
base: default
members: 10
width: 128
effort: 1.2
draws: 5
# Replaces this recipe from 5,000 training clips.
large_datasets: st-gcn++
