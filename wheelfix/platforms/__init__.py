"""Each system's loader rules and policy, behind one Protocol."""
