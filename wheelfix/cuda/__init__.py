"""GPU code: fatbins, targets and what runs where."""
