"""Plans and judges a burn-in, as a pure function of the nodes and the intervals so far.

Every round is one interval. Each node belongs to a home group, and needs a set number of good
intervals, the last of them with the rest of its home. `intervals` judges each one, and the engine
decides who is to blame for the two kinds of thing that go wrong:

- Some show on one part: a port that flaps, a GPU that runs hot or slows down (`degradation`), or
  that gets a wrong product. That is a first-hand clue, unless its neighbours show the same.
- The rest show only in a group: a crash, a hang, wrong data, lost bandwidth (`group_failures`). The
  group's nodes run their next intervals in pairs (`pairing`), which tell them apart. A pair's good
  interval counts, so a search costs little time. A node that the engine suspects keeps running in
  pairs, and is then set aside as undecided, so that the rest of its group can pass.

A node that fails is left out from then on, and the others make up the intervals that it cost them.
"""
