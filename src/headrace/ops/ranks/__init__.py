"""`distribute`, and what keeps ranks in step although they never talk to each other.

`dealing` and `mask` are the stages, and `placement` puts them into a plan. `steps` and `epochs`
refuse what would let ranks drift apart, and `resuming` and `rounds` move a run to other ranks.
"""
