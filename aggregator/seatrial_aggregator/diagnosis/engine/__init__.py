"""The one model of blame: from judged trials to the parts that are at fault.

1. `graph` has the parts (hosts, NICs, GPUs, leaves, uplinks, spines) and says which trials go
   through each. `boundaries` adds the one part that no label shows.
2. `hypotheses` guesses, for each part that was in bad trials, how it would have to be broken: its
   symptom, and whether it shows always or now and then. Each guess accounts for some bad trials,
   and pays for being unlikely and for every good trial that it should have spoilt.
3. `chance` learns how often trials go wrong with no fault behind them. That is the price of
   leaving a bad trial unexplained.
4. `search` finds the likeliest set of faults, which is nearly always the smallest that accounts
   for the bad trials. For each fault it also finds the best explanation that does without it.
5. `inference` has the rule: a part is blamed when it is far likelier than that explanation, and
   more than one or two trials speak against it. Anything less is a doubt, left to a scheduler.

`faults` then words what was blamed. Every likelihood here is a natural logarithm.
"""
